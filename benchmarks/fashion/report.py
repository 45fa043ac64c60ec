"""The Fashion-MNIST table and the corruption plot."""

from matplotlib.figure import Figure

from benchmarks import markdown
from benchmarks.fashion.images import CORRUPTIONS

TITLES = {
    "bnn": "BNN",
    "edl": "EDL",
    "enp": "ENP",
    "no-memory": "ETP, memory removed",
    "etp": "ETP, plain",
    "served": "ETP, calibrated",
}
PUBLISHED = {
    "bnn": "7.9, 6.7, 0.65, 75.9",
    "edl": "8.6, 3.7, 0.37, 77.5",
    "enp": "7.9, 6.0, 0.34, 88.9",
    "etp": "7.9, 2.6, 0.29, 90.0",
}
LINES = {
    "bnn": ("#999999", "s"),
    "edl": ("#E69F00", "^"),
    "enp": ("#009E73", "v"),
    "etp": ("#56B4E9", "o"),
    "served": ("#003F72", "D"),
}
CURVES = {"accuracy": "Accuracy %", "ece": "ECE %", "ood_rate": "Flagged as OOD %"}
AXES = {
    "noise": "Gaussian noise, σ = 0.08 × severity",
    "impulse": "Impulse noise, 4% × severity",
    "blur": "Blur, σ = 0.5 px × severity",
    "rotation": "Rotation, 9° × severity",
}


def table(results):
    header = ["Method", "Error %", "ECE %", "NLL", "OOD AUROC %"]
    header += ["ECE % and NLL with a temperature", "The paper's four figures"]
    lines = []
    for name in filter(results.__contains__, TITLES):
        found, tempered = results[name], results[name].get("tempered")
        lines.append(
            [
                TITLES[name],
                f"{100 - 100 * found['accuracy']:.2f}",
                f"{100 * found['ece']:.2f}",
                f"{found['nll']:.3f}",
                f"{100 * found['auroc']:.1f}",
                f"{100 * tempered['ece']:.2f}, {tempered['nll']:.3f}" if tempered else "–",
                PUBLISHED.get(name, "–"),
            ]
        )
    return markdown.table(header, lines)


def flags(results):
    if "served" not in results:
        return ""
    found = results["served"]
    return (
        f"The calibrated model flags {found['flagged']['known']:.1%} of the test images and "
        f"{found['flagged']['digits']:.1%} of the digits. Its ECE's floor is "
        f"{found['ece_floor']:.2%}."
    )


def draw(results, path):
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    panels = figure.subplots(len(CURVES), len(CORRUPTIONS), sharex=True, sharey="row")
    for row, (key, title) in zip(panels, CURVES.items(), strict=True):
        for panel, kind in zip(row, CORRUPTIONS, strict=True):
            for name in filter(results.__contains__, LINES):
                points = results[name]["corrupted"][kind]
                values = [100 * point[key] for point in points if point[key] is not None]
                colour, marker = LINES[name]
                panel.plot(values, color=colour, marker=marker, markersize=4, label=TITLES[name])
            panel.grid(alpha=0.3)
        row[0].set(ylabel=title, ylim=(0, None))
    for top, bottom, kind in zip(panels[0], panels[-1], CORRUPTIONS, strict=True):
        top.set_title(AXES[kind], fontsize=10)
        bottom.set_xlabel("Severity")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=90)
