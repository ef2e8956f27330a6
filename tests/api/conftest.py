import contextlib

import pytest

from tests.api.talk import HELLO
from tests.support.checkpoints import random_checkpoint
from tests.support.daemon import BUILD, Daemon
from tests.support.scripted import scripted_checkpoint

ON_ONE_CORE = ("--backend", "cpu", "--threads", 1, "--served-model-name", "m")


@pytest.fixture(scope="session")
def write_model(tmp_path_factory):
    return lambda checkpoint: checkpoint.write_folder(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def hello_model(write_model):
    return write_model(scripted_checkpoint(HELLO))


@pytest.fixture(scope="session")
def endless_model(write_model):
    return write_model(scripted_checkpoint(HELLO, endless=True, max_position_embeddings=200_000))


@pytest.fixture(scope="session")
def random_model(write_model):
    return write_model(random_checkpoint())


@pytest.fixture(scope="module")
def hello(hello_model):
    """A daemon that answers "Hello, world!" in four tokens and the end token."""
    with Daemon("--model", hello_model, *ON_ONE_CORE) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def babbler(random_model):
    with Daemon("--model", random_model, *ON_ONE_CORE) as daemon:
        yield daemon


@pytest.fixture
def serve():
    """Starts daemons for one test. With `step_ms`, each step of the engine takes that long."""
    with contextlib.ExitStack() as daemons:

        def start(model, *arguments, step_ms=None, **options):
            if step_ms is not None:
                arguments = ("--backend", "cuda", "--device", step_ms, *arguments)
                options["binary"] = BUILD / "tests/sluice-paced"
            daemon = Daemon("--model", model, *ON_ONE_CORE, *arguments, **options)
            return daemons.enter_context(daemon)

        yield start


@pytest.fixture
def say(serve, write_model):
    """Starts a daemon whose every reply is these tokens."""
    return lambda *script, **options: serve(write_model(scripted_checkpoint(script, **options)))
