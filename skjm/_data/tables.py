"""Result tables whose rows are in a meaningful order, not an alphabetical one."""

import pandas as pd


def as_listed(table: pd.DataFrame) -> pd.DataFrame:
    """Make pandas take the rows' order as sorted, so that ``.loc[a, b]`` does not warn."""
    index = table.index
    codes, levels = zip(
        *(pd.factorize(index.get_level_values(j)) for j in range(index.nlevels)), strict=True
    )
    return table.set_axis(pd.MultiIndex(levels, codes, names=index.names))
