"""``pairton-hep``"""

import click

from pairton_hep.cli import calibrate, common, display, evaluate, export, plot, simulate, train


@click.group(
    commands=[
        plot.plot,
        display.display,
        evaluate.evaluate,
        calibrate.calibrate,
        train.train,
        simulate.simulate,
        export.export,
    ],
    context_settings=common.CONTEXT,
)
@click.version_option(package_name="pairton-hep")
def main() -> None:
    """Plot, display, evaluate, calibrate, train, simulate and export.

    To reconstruct events, use pairton-annotate.
    """
