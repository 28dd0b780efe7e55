"""``pairton-hep``"""

import click

from pairton_hep.cli import common, evaluate, export, plot, simulate, train


@click.group(
    commands=[plot.plot, evaluate.evaluate, train.train, simulate.simulate, export.export],
    context_settings=common.CONTEXT,
)
@click.version_option(package_name="pairton-hep")
def main() -> None:
    """Plot, evaluate, train, simulate and export. To reconstruct events, use pairton-annotate."""
