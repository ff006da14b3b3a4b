import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from conv_assets.maths import dual, lasso, solvers
from conv_assets.maths.design import Design, Rows
from conv_assets.maths.local import fit_grid
from conv_assets.maths.objective import Objective
from conv_assets.maths.prior import Prior

MATRIX = sparse.random_array((300, 20), density=0.3, format="csr", dtype=np.float32, rng=0)
LABELS, ALL = MATRIX @ np.arange(20) > 28, np.ones(300, bool)


def pooled():
    return Objective(Design.of([Rows.of(MATRIX, LABELS)]), Prior.of(20, np.zeros((1, 0)), shared=1.0), ALL)


@pytest.mark.parametrize(
    ("module", "limit", "fit"),
    [
        (solvers, "_MOST_NEWTON_STEPS", lambda: solvers.fit_l2(pooled())),
        (solvers, "_MOST_PROXIMAL_STEPS", lambda: solvers.fit_l1(pooled(), tolerance=1e-5)),
        (dual, "_MOST_EPOCHS", lambda: fit_grid("logistic", MATRIX, LABELS, ALL)),
        (lasso, "_MOST_STEPS", lambda: fit_grid("l1_logistic", MATRIX, LABELS, ALL)),
    ],
)
def test_a_solver_says_so_when_it_reaches_its_limit_and_only_then(monkeypatch, recwarn, module, limit, fit):
    fit()
    assert not recwarn.list
    monkeypatch.setattr(module, limit, 2)
    with pytest.warns(ConvergenceWarning, match="limit of 2 steps"):
        fit()
