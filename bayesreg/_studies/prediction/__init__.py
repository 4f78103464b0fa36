"""What does the model say of new rows, and do the observed ones look like that?"""
