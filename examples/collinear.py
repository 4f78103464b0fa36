"""Collinear columns under ridge, the lasso and the elastic net: the mode, the posterior, and their sensitivity."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.datasets import load_diabetes

import bayesreg as br

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="folder for the figures and tables")
parser.add_argument("--csv", help="a table of numbers; by default, the diabetes study")
parser.add_argument("--response", default="target")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

table = pd.read_csv(args.csv) if args.csv else load_diabetes(as_frame=True, scaled=False).frame
model = br.Model(table.drop(columns=args.response), table[args.response], prior=br.priors.Flat())
conditioning = br.diagnostics.conditioning(model, resamples=0)
print(*conditioning.findings[:3], sep="\n", end="\n\n")

priors = {
    "least squares": br.priors.Flat(),
    "ridge": br.priors.Gaussian(alpha=10.0),
    "lasso": br.priors.Laplace(alpha=1.0),
    "elastic net": br.priors.ElasticNet(alpha=1.0, l1_ratio=0.5),
}
checks = {name: br.crosscheck(model.replace(prior=prior)) for name, prior in priors.items()}
modes = pd.DataFrame({name: check.mode.coef_std for name, check in checks.items()})
print(modes.round(2), end="\n\n")
modes.to_csv(args.output / "modes.csv")

figure, axes = plt.subplots(2, 2, figsize=(11, 9), sharex=True, layout="constrained")
for ax, (name, check) in zip(axes.flat, checks.items(), strict=True):
    check.plot(ax).set_title(f"{name}: {check.verdict}")
    ax.tick_params(labelbottom=True)
figure.savefig(args.output / "collinear-priors.png")

# The two least determined columns alone: ridge's round ball shares their effect, the lasso's corner picks one.
pair = table[conditioning.vif.nlargest(2).index]
figure, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, prior in zip(axes, [br.priors.Gaussian(alpha=100.0), br.priors.Laplace(alpha=4.0)], strict=True):
    br.crosscheck(br.Model(pair, table[args.response], prior=prior)).plot(ax, "contours").set_title(repr(prior))
figure.savefig(args.output / "collinear-contours.png")

study = br.sensitivity(model.replace(prior=priors["lasso"]))
print(study)
study.table.to_csv(args.output / "sensitivity.csv", index=False)
study.plot().figure.savefig(args.output / "collinear-sensitivity.png")

ax = checks["lasso"].plot()
ax.set_title("One lasso, two answers: its mode and its posterior", loc="left", fontweight="bold")
ax.figure.set_size_inches(7.6, 5.3)
ax.figure.savefig(args.output / "crosscheck.png", dpi=160, bbox_inches="tight", pad_inches=0.2)
