import pytest

from attnbench.reference.arrays import Arrays, TorchArrays


@pytest.fixture(params=["numpy", "torch"])
def arrays(request):
    return Arrays() if request.param == "numpy" else TorchArrays("cpu")
