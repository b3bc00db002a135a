# --8<-- [start:fit]
import matplotlib.pyplot as plt
import numpy as np

import keenfit as kf

rng = np.random.default_rng(7)
current = np.linspace(1, 20, 20)
voltage = rng.normal(0.4 + 1.5 * current, 0.8)

line = kf.fit_line(current, voltage, 0.8)
print(line)
line.plot().figure.savefig("line.png")
# --8<-- [end:fit]

# --8<-- [start:errors]
doubted = {error: kf.fit_line(current, voltage, error) for error in (0.8, 0.4, 2.4)}
for error, result in doubted.items():
    codes = [finding.code for finding in result.findings]
    print(f"yerr {error}: χ²/ndof = {result.reduced_chi2:.2f}, p = {result.pvalue:.4g}, findings {codes}")
# --8<-- [end:errors]


# --8<-- [start:four]
def on_the_same_line(x, pattern):
    """Points with this pattern of residuals, and always the same fitted line and χ²."""
    residuals = pattern - np.polyval(np.polyfit(x, pattern, 1), x)
    return x, 3 + 0.5 * x + residuals * np.sqrt(18 / (residuals @ residuals))


x, noise = np.linspace(2, 16, 20), rng.normal(size=20)
sets = {
    "noise": on_the_same_line(x, noise),
    "a curve": on_the_same_line(x, -((x - 9) ** 2) + noise),
    "one bad point": on_the_same_line(x, 30.0 * (np.arange(20) == 15) + noise),
    "one far point": on_the_same_line(np.append(np.linspace(7.5, 8.5, 19), 27), noise),
}
figure, axes = plt.subplots(2, 2, figsize=(10, 7.5), layout="constrained")
hidden = {}
for ax, (title, (x, y)) in zip(axes.flat, sets.items(), strict=True):
    result = hidden[title] = kf.fit_line(x, y, 1.0)
    result.plot(ax=ax).set_title(title)
    codes = [finding.code for finding in result.findings]
    print(f"{title}: slope {result.values['slope']:.3f}, χ² {result.chi2:.1f}, findings {codes}")
figure.savefig("four.png")
# --8<-- [end:four]
