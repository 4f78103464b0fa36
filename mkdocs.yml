site_name: bayesreg
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions:
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
nav:
  - index.md
  - installing.md
  - tutorial.md
  - dictionary.md
  - Models: [model.md, priors-by-term.md, groups.md, penalties.md, spike-and-slab.md, r2d2-and-jeffreys.md, sampling.md, crosscheck.md, inference.md]
  - Outcomes: [outcomes.md, classes.md, survival.md]
  - Choosing a prior: [sensitivity.md, tuning.md, path.md, loo.md, selection.md, predictive.md]
  - Reading a fit: [answers.md, diagnostics.md, plots.md, report.md]
  - In your analysis: [data.md, formulas.md, convert.md, estimators.md, saving.md, command-line.md, tables.md, dask.md]
  - Studies: [examples/typo.md, examples/collinear.md, examples/housing.md, examples/spectra.md, examples/trial.md, examples/selecting.md, examples/sleep.md, examples/curve.md]
  - Reference: [api.md, support.md, extending.md, benchmarks.md, developing.md]
