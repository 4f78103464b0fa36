"""Four ways to select columns, on the diabetes data with 30 columns added that are known to mean nothing."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

import bayesreg as br

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", type=Path, help="folder for the figures and tables")
args = parser.parse_args()
args.output.mkdir(parents=True, exist_ok=True)

# Each decoy block is the real table with its rows shuffled, so it has the real correlations and no link to y.
real, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
decoys = [real.sample(frac=1, random_state=k, ignore_index=True).add_prefix(f"decoy{k}_") for k in (1, 2, 3)]
X = pd.concat([real, *decoys], axis=1)
is_decoy = X.columns.str.startswith("decoy")

priors = {
    "lasso": br.priors.Laplace(alpha="cv"),
    "MCP": br.priors.MCP(alpha="cv"),
    "horseshoe": br.priors.Horseshoe(),
    "spike and slab": br.priors.SpikeSlab(),
}
checks = {name: br.crosscheck(br.Model(X, y, prior=prior)) for name, prior in priors.items()}
loos = {name: check.posterior.loo() for name, check in checks.items()}
scores = pd.DataFrame(
    {
        name: {
            "real_in_mode": np.count_nonzero(check.mode.coef[~is_decoy]),
            "decoys_in_mode": np.count_nonzero(check.mode.coef[is_decoy]),
            "decoy_rms": np.sqrt(np.mean((check.table["mean"][X.columns] * X.std())[is_decoy] ** 2)),
            "elpd": loos[name].elpd,
            "verdict": check.verdict,
        }
        for name, check in checks.items()
    }
).T
modes = pd.DataFrame({name: check.mode.coef_std for name, check in checks.items()})
spike = checks["spike and slab"]
print(scores, modes[~is_decoy].round(1), br.compare(loos), spike.posterior.models.head(), sep="\n\n")
scores.to_csv(args.output / "scores.csv")
modes.assign(inclusion=spike.posterior.inclusion).to_csv(args.output / "modes.csv")

# The real columns, and the five decoys that the lasso likes best.
shown = [*real.columns, *modes["lasso"][is_decoy].abs().nlargest(5).index]
figure, axes = plt.subplots(1, 4, figsize=(12, 5), sharex=True, sharey=True, layout="constrained")
for ax, (name, check) in zip(axes, checks.items(), strict=True):
    table = check.table.loc[shown, ["map", "lower", "upper"]].mul(X[shown].std(ddof=0), axis=0)
    ax.axvline(0, color="grey", linewidth=0.8)
    ax.hlines(shown, table["lower"], table["upper"], color="#0072B2", linewidth=2.5, label="95% interval")
    ax.scatter(table["map"], shown, c=np.where(table["map"] == 0, "white", "#D55E00"), edgecolors="#D55E00", zorder=3)
    ax.set(title=name, xlabel="coefficient × sd of its column")
    ax.spines[["top", "right"]].set_visible(False)
axes[0].invert_yaxis()
figure.suptitle("Modes (hollow where exactly 0) and 95% posterior intervals")
figure.savefig(args.output / "selecting.png")

study = br.sensitivity(spike.mode.model, alphas=np.geomspace(0.1, 100, 7), inclusions=[0.03, 0.1, 0.3])
print(study.inclusion.groupby("term", sort=False)["inclusion"].agg(["min", "max"]).nlargest(12, "max").round(2))
figure, axes = plt.subplots(1, 3, figsize=(14, 5), layout="constrained")
spike.plot(axes[0], "inclusion", top=14).set_title("Inclusion probabilities")
followed = ["sex", "s1", "s2", "s3", "s4"]
study.plot(axes[1], "slab", followed).set_title("As the slab narrows")
study.plot(axes[2], "odds", followed).set_title("As the prior odds rise")
figure.savefig(args.output / "selecting-inclusion.png")
