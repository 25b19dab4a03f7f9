"""Fit the paper's two models to the veteran data, compare them, and plot their survival curves."""

import ltsurv as lt

fits = {name.upper(): lt.fit(lt.paper.model(name), random_seed=1) for name in ("lte", "ltw")}
for name, fit in fits.items():
    print(f"{name}\n{fit.summary().round(3).to_string()}\n")
print(lt.compare(fits).round(2).to_string())

lt.plot_survival(fits).figure.savefig("survival.png", dpi=150, bbox_inches="tight")
print("\nThe survival curves are in survival.png.")
