"""One model that stays loaded in a worker, for many runs."""

import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from inspector._graph.document import Document
from inspector._runtime.backends.protocol import FailureKind
from inspector._runtime.execute import Execution, can_reuse_session, execute
from inspector._runtime.failure import Failure
from inspector._runtime.options import Runtime, resolved, title
from inspector._runtime.process import Clock, Connection, RunFailed, ask, complaint_from
from inspector._runtime.segments import pack_whole

_RELEASE_SECONDS = 30  # to free a session, at most


class Timing(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds, of all the worker's threads together


class OpenModel:
    """The model as its file has it. It is loaded by the first run, and has a worker to itself until `close`.

    The optimiser is on unless the runtime turns it off. Use it in a `with` block.
    """

    def __init__(self, document: Document, runtime: Runtime | None = None) -> None:
        self.document, self.runtime = document, resolved(runtime, optimize=True)
        self._packed = pack_whole(document)
        self._connection = Connection(self.runtime)
        self._loaded = False
        self._lock = threading.RLock()
        weakref.finalize(self, self._connection.stop)

    def __enter__(self) -> "OpenModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(self, feeds: Mapping[str, Any], keep: Iterable[str] | None = None) -> Execution:
        """The outputs, or those in `keep`. After a failure, `execute` takes over and finds the node."""
        outputs = list(dict.fromkeys(self.document.graph.output_names if keep is None else keep))
        if all(name in feeds for name in self.document.graph.input_names):
            execution = self.attempt(feeds, outputs)
            if not execution.failure or execution.failure.kind in (FailureKind.KILLED, FailureKind.TIMED_OUT):
                return execution
        return execute(self.document, feeds, keep=outputs, runtime=self.runtime)

    def attempt(self, feeds: Mapping[str, Any], keep: Iterable[str] | None = None) -> Execution:
        """As `run`, but exactly one run: a failure holds only what the runtime said, and names no node."""
        outputs = list(self.document.graph.output_names if keep is None else keep)
        return _execution(lambda: self._ask(feeds, outputs, 1))

    def timings(self, feeds: Mapping[str, Any], *, runs: int = 5, warmup: int = 1) -> list[Timing]:
        """The time of each run, measured in the worker, so without loading and sending. Raises if the model fails."""
        try:
            reply = self._ask(feeds, list(self.document.graph.output_names), warmup + runs)
            return [Timing(*seconds) for seconds in reply["seconds"][warmup:]]
        except RunFailed as error:
            whole = Failure(None, f"{title(self.runtime)} does not run the model as it is: {error}")
        raise (self.run(feeds).failure or whole).error()

    def close(self) -> None:
        """Free the session and its files. A later run loads the model again."""
        with self._lock:
            if self._connection.is_open:
                with suppress(RunFailed):
                    self._connection.ask({"release": True}, Clock(_RELEASE_SECONDS))
            self._loaded = False
            self._connection.close()

    def _ask(self, feeds: Mapping[str, Any], outputs: list[str], repeats: int) -> dict[str, Any]:
        fed = {name: feeds[name] for name in self.document.graph.input_names}
        with self._lock:
            clock = Clock(self.runtime.timeout)
            try:
                if not (self._loaded and self._connection.is_open):
                    self._loaded = False
                    request = self._packed.request(self.runtime, {}, [], frugal=False, types_only=True)
                    self._connection.ask({**request, "hold": True}, clock)
                    self._loaded = True
                return self._connection.ask({"held": True, "feeds": fed, "outputs": outputs, "repeats": repeats}, clock)
            finally:
                self._packed.check_unchanged()


def attempt(document: Document, feeds: Mapping[str, Any], runtime: Runtime) -> Execution:
    """As `OpenModel.attempt`. The worker keeps the model for a few seconds, in case that more samples follow."""
    packed, fed = pack_whole(document), {name: feeds[name] for name in document.graph.input_names}
    flags = {"frugal": False, "reuse": can_reuse_session(document, runtime)}
    request = packed.request(runtime, fed, list(document.graph.output_names), **flags)
    try:
        return _execution(lambda: ask(request, runtime, Clock(runtime.timeout)))
    finally:
        packed.check_unchanged()


def _execution(run: Callable[[], dict[str, Any]]) -> Execution:
    try:
        reply = run()
    except RunFailed as error:
        return Execution({}, Failure(None, str(error), kind=error.complaint.kind))
    if "refusal" not in reply:
        return Execution(reply["values"])
    refusal = complaint_from(reply["refusal"])
    return Execution(reply["values"], notes=(reply["note"],), refusal=refusal.message, refusal_kind=refusal.kind)
