"""The Mayo Clinic trial in primary biliary cholangitis."""

from importlib.resources import files

import pandas as pd

_DAYS_IN_YEAR = 365.25


def load_pbc() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load the Mayo Clinic trial of D-penicillamine in primary biliary cholangitis.

    These are the ``pbcseq`` data of Terry Therneau's R package survival (LGPL, version 2 or
    later), described in Therneau and Grambsch, *Modeling Survival Data* (2000).

    Returns
    -------
    visits : DataFrame
        1,945 visits: ``id``, ``year`` since enrolment, the laboratory values ``bili``,
        ``albumin``, ``protime``, ``ast``, ``platelet``, ``chol`` and ``alk_phos``, the 0/1 signs
        ``hepato``, ``ascites`` and ``spiders``, ``edema`` (0, 0.5, 1) and ``stage`` (1 to 4).
    subjects : DataFrame
        312 patients: ``id``, ``years`` of follow-up, ``death`` (0/1), ``cause`` (``"death"``,
        ``"transplant"`` or ``"censored"``), ``trt`` (1 for the drug), ``age`` and ``female``.
        ``death`` and ``cause`` are both outcomes: use one, and keep the other out of formulas.

    Examples
    --------
    >>> from skjm.datasets import load_pbc
    >>> visits, subjects = load_pbc()
    >>> len(visits), len(subjects), int(subjects.death.sum())
    (1945, 312, 140)
    """
    with (files("skjm.datasets") / "pbcseq.csv").open("rb") as file:
        raw = pd.read_csv(file).rename(columns={"alk.phos": "alk_phos"})
    raw = raw.assign(
        year=raw.day / _DAYS_IN_YEAR,
        years=raw.futime / _DAYS_IN_YEAR,
        death=(raw.status == 2).astype(int),
        cause=raw.status.map({0: "censored", 1: "transplant", 2: "death"}),
        female=(raw.sex == "f").astype(int),
    )
    laboratory = ["bili", "albumin", "protime", "ast", "platelet", "chol", "alk_phos"]
    signs = ["hepato", "ascites", "spiders", "edema", "stage"]
    subjects = raw[["id", "years", "death", "cause", "trt", "age", "female"]].drop_duplicates("id")
    return raw[["id", "year", *laboratory, *signs]], subjects.reset_index(drop=True)
