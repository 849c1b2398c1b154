import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hypersurv.text.lexicon import english
from hypersurv.text.reading import read_report

NAN = math.nan


def facts(text):
    values = read_report(text, None, english()).facts.tolist()
    pairs = zip(english().facts.items(), values, strict=True)
    return {name: math.expm1(value) if fact.log else value for (name, fact), value in pairs}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pT2a pN1 pM1", {"t_category": 2, "n_category": 1, "distant_metastasis": 1}),
        ("pTlc NO MX", {"t_category": 1, "n_category": 0, "distant_metastasis": 0}),
        ("ypT1 on the left, pT3 on the right", {"t_category": 3, "n_category": NAN}),
        ("pTis pNX", {"t_category": NAN, "n_category": NAN}),
        ("Stage IIIB", {"stage": 3}),
        ("Stage grouping: IV", {"stage": 4}),
        ("Histologic grade 2, nuclear grade 3", {"grade": 2}),
        ("Poorly differentiated carcinoma", {"grade": 3}),
        ("Tumor size: 3.5 x 2 x 1 cm", {"size_cm": 3.5}),
        ("The tumor measures 18 mm", {"size_cm": 1.8}),
        ("The specimen is 12 cm long", {"size_cm": NAN}),
        ("Tumor is 2 cm from margin", {"size_cm": NAN}),
        ("Lymph nodes: 0/7", {"positive_nodes": 0, "node_ratio": 0}),
        ("Lymph nodes, page 2 of 3", {"positive_nodes": NAN}),
        ("Lymph nodes 12/3", {"positive_nodes": NAN}),
        ("Nodes taken on 3/12/2004", {"positive_nodes": NAN}),
        (
            "Metastatic carcinoma in 3 of 12 nodes, without extranodal extension",
            {"metastasis": 1, "positive_nodes": 3, "node_ratio": 3 / 13, "extranodal_extension": 0},
        ),
        ("Metastasis with extranodal extension", {"metastasis": 1, "extranodal_extension": 1}),
        ("Metastasis and more metastases. Metastasis.", {"metastasis": 2}),
        ("Negative for metastatic carcinoma. Metastasis cannot be assessed.", {"metastasis": 0}),
        ("Carcinoma of no special type with necrosis", {"necrosis": 1}),
        ("Vascular invasion but no necrosis", {"vessel_invasion": 1, "necrosis": 0}),
        ("Vascular invasion:\nNot identified", {"vessel_invasion": 0, "local_spread": 0}),
        ("No necrosis, perineural invasion is present", {"perineural_invasion": 1, "necrosis": 0}),
        ("The deep margin is involved", {"positive_margin": 1}),
        ("The deep margin is not involved", {"positive_margin": 0}),
        ("Margins free of tumor, two nodes positive", {"positive_margin": 0}),
        ("", {"stage": NAN, "metastasis": 0}),
    ],
)
def test_a_stated_fact_is_read(text, expected):
    found = facts(text)
    assert {name: found[name] for name in expected} == pytest.approx(expected, nan_ok=True)


@given(st.integers(0, 40), st.integers(1, 40), st.sampled_from(["/", " of ", " out of "]))
def test_node_counts_are_read_in_any_spelling(positive, negative, between):
    found = facts(f"Carcinoma in {positive}{between}{positive + negative} lymph nodes.")
    assert found["positive_nodes"] == pytest.approx(positive, rel=1e-5)
    assert found["node_ratio"] == pytest.approx(positive / (1 + positive + negative))
