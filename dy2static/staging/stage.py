"""Stages a function into a Program, trying again with another plan where that can help."""

from __future__ import annotations

import contextvars
import decimal
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

from dy2static import ops
from dy2static.common import diagnostics
from dy2static.common.errors import ConversionError, data_refusal
from dy2static.common.threads import with_more_frames
from dy2static.ir.passes import remove_dead_code
from dy2static.ir.passes.cloning import replace_ops
from dy2static.ir.program import Role, Value
from dy2static.ir.types import ListType, TensorType
from dy2static.ir.verification.verifier import InvalidProgram, verify
from dy2static.ops.core.tracing import tracing
from dy2static.programs.program import Program
from dy2static.runtime.failures import traceback_through
from dy2static.staging import prelude
from dy2static.staging.attempt import objects, remedies, specialization
from dy2static.staging.attempt.guards import GuardLine, Guards, Source
from dy2static.staging.attempt.plan import EVERYWHERE, Decision, Plan, pool_site
from dy2static.staging.attempt.session import OutOfTime, Request, Session, run_prelude
from dy2static.staging.attempt.signals import Raised, Refusal, Signal, is_interruption, origin
from dy2static.staging.attempt.unpacking import count_to_iterate, is_augmented
from dy2static.staging.checks import finish, memory_order
from dy2static.staging.control.branches import split
from dy2static.staging.control.raise_ import is_about_stand_in, run_path
from dy2static.staging.hooks import PythonFlowOperators, StagingOperators
from dy2static.staging.libraries import hosted
from dy2static.staging.opaque import boundaries
from dy2static.staging.python import attributes, error_state
from dy2static.staging.python.calls import MAX_FRAMES, convert_call
from dy2static.staging.state import loading
from dy2static.staging.state.snapshots import check_unseen_changes
from dy2static.staging.values import joins, materializing, pools, watching
from dy2static.staging.values.abstract_values import AbstractTensor
from dy2static.staging.values.lists import Growing, GrowingList, item_signature
from dy2static.staging.values.materializing import Restorer
from dy2static.transformers import NO_VALUE, code_role
from dy2static.transformers.source import position_of_result

MAX_ATTEMPTS = 1000


class CertainFailure(ConversionError):
    """Every run would end in an exception, so there is nothing to gain by compiling."""


@dataclass(frozen=True)
class Staged:
    """What staging read, and either a Program or why there is none.

    `inputs` names the variable of the guards that holds each of the Program's parameters, and `keys` its source.
    """

    guards: Guards
    inputs: list[str]
    keys: list[Hashable]
    program: Program
    result: Restorer | None = None
    refusal: ConversionError | None = None
    pools: frozenset[Value] = frozenset()  # lists that grow by an item for each member that a pool gains
    has_specialised_numbers: bool = False  # which it needed while compiling, though they vary
    has_opaque_libraries: bool = False  # installed ones, whose Python was refused
    # For a call that joins the tape: given this and a back end's `compile_program`, what to dispatch to instead.
    taped: Callable[[Staged, Any], tuple[Staged, Callable[..., Any]]] | None = None


class _Stager(Session):
    operators = StagingOperators()
    python_flow_operators = PythonFlowOperators()

    call = staticmethod(convert_call)
    split = staticmethod(split)
    concrete = staticmethod(specialization.concrete)
    count_to_iterate = staticmethod(count_to_iterate)
    bound_special = staticmethod(attributes.special)
    load = staticmethod(loading.load)
    hold = staticmethod(hosted.hold)
    host = staticmethod(hosted.call)
    fit_item = staticmethod(joins.fit_item)
    materialize = staticmethod(materializing.materialize)
    watched = staticmethod(watching.watched)
    replay = staticmethod(materializing.replay)

    def refuse(self, reason: str, fix: str, *, is_about_data: bool = False) -> NoReturn:
        remedies.refuse((data_refusal if is_about_data else ConversionError)(reason, fix))

    def real_or_complex(self, test: Any, if_real: Callable[[], Any], if_complex: Callable[[], Any]) -> Any:
        """A choice of arrays, for results such as eigenvalues that NumPy makes real when it can."""
        if self.plan.one_dtype:
            reason = "This result is complex, and the code that uses it can be compiled only for real ones."
            ops.require(test, ConversionError, reason, fix="take its `.real` or `abs`.")
            return if_real()
        self.keeps_dtypes_apart = True
        return self.split(test, if_real, if_complex)

    def repeat(self, sequence: Any, count: Any) -> Any:
        if type(sequence) is list:
            return run_prelude(prelude.repeat_in_place if is_augmented() else prelude.repeated, sequence, count)
        return sequence * self.concrete(ops.to_value(count), "as the number of repeats")

    def collect(self, count: Any, function: Callable[[Any], Any]) -> Any:
        return run_prelude(prelude.mapped, function, convert_call(range)(count))

    def list_of(self, items: Value) -> Any:
        assert isinstance(items.type, ListType) and isinstance(items.type.item, TensorType)
        site, item = self.list_site(), AbstractTensor(items.type.item)
        sites = frozenset([site])
        if pool_site(site) in self.plan.pools:
            pooled = pools.new_pooled([], site)
            run_prelude(prelude.extend, pooled, GrowingList(Growing(item, frozenset()), [items]))
            return pooled
        if item_signature(joins.grow(sites, [item])) != item_signature(item):
            remedies.refuse_data(
                "This list comes to hold items of another type.", "build it in a loop, or keep it an array."
            )
        return GrowingList(Growing(item, sites), [items])

    def staged(self, result: Restorer | None = None, refusal: ConversionError | None = None) -> Staged:
        sources = [self.inputs.sources[value] for value in self.program.body.params]
        if refusal:  # the inputs that only the final checks define
            unset = [source for source in sources if not source.arguments and not source.is_argument]
            self.guards.steps += [GuardLine(source.template, "None", source.label) for source in unset]
        self.guards.relied_on.clear()  # which holds this call's objects
        inputs, keys = list(map(self.guards.name, sources)), [source.key for source in sources]
        staged = Staged(
            self.guards,
            inputs,
            keys,
            self.program,
            result,
            refusal,
            frozenset(self.objects.member_lists),
            bool(self.plan.specialised),
            not sys.stdlib_module_names.issuperset(self.plan.opaque),
        )
        return self.tensors.finish(staged) if self.tensors and not refusal else staged


def stage(request: Request) -> Staged:
    """Stage the function. If it is certain to raise before it has any effect, this raises the same."""
    # In a copy of the context, so that an interruption leaves none of its variables set.
    outcome = contextvars.copy_context().run(lambda: with_more_frames(2 * MAX_FRAMES, _search, request))
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _search(request: Request) -> Staged | BaseException:
    plan = Plan(request.name)
    while plan.attempts < MAX_ATTEMPTS:
        plan.attempts += 1
        session, unrolled = _Stager(request, plan, sys._getframe()), len(plan.unrolled)
        session.builder.contiguity = memory_order.is_contiguous
        try:
            with tracing(session), error_state.following(session), decimal.localcontext():
                return session.staged(_attempt(session, request))
        except Signal:
            if isinstance(session.signal, Raised):
                return session.signal.error
            if isinstance(session.signal, Refusal) and isinstance(session.signal.error, (CertainFailure, OutOfTime)):
                return session.staged(refusal=session.signal.error)
            if isinstance(session.signal, Refusal) and (anew := _with_opaque_library(session, session.signal)):
                plan = anew
                continue
            if isinstance(session.signal, Refusal) and not _adopt_remedy(session, session.signal):
                if other := _with_host_op(session):
                    plan = other
                    continue
                session.signal.error.is_about_data |= bool(session.inputs.uncopied) or session.inputs.has_array_holders
                return session.staged(refusal=session.signal.error)
        except Exception as fault:
            if session.is_scouting:  # whose Program need not be valid
                continue
            if not request.history.is_in_part:
                raise
            reason = f"The compiler has failed on this function, with {fault!r}."
            return session.staged(refusal=ConversionError(reason, "please report it."))
        finally:
            plan.work += session.builder.op_count // 4
            if session.is_scouting and len(plan.unrolled) > unrolled:  # it saw those loops as they were
                plan.forget_lists()
                plan.handled.clear()
    reason = f"Staging `{request.name}` did not settle within {MAX_ATTEMPTS} attempts."
    return session.staged(refusal=data_refusal(reason, "split it into smaller compiled functions."))


def _attempt(session: _Stager, request: Request) -> Restorer:
    def run() -> Any:
        arguments = {name: loading.load(Source.parameter(name, value)) for name, value in request.arguments.items()}
        try:
            result = request.invoke(convert_call(request.function), arguments)
        except Exception as error:
            if not _is_the_functions(session, error):
                raise
            if _is_left_to_python(session, error):
                session.send(Refusal(CertainFailure(f"Staging it raises {error!r}."), ()))
            if _raises_at_once(session, error):
                with session.stack.at_origin_of(error):
                    session.send(Raised(error.with_traceback(traceback_through(session.locate()))))
            raise
        check_unseen_changes()
        try:
            return materializing.export(None if result is NO_VALUE else result, is_result=True)
        except Refusal as refusal:
            refusal.error.position = refusal.error.position or position_of_result(request.function.__code__)
            raise

    reached_end, exported = run_path(run)
    session.end_scouting()
    restorer, session.program.body.yields = exported if reached_end else materializing.export(None)
    try:
        verify(session.program)
    except InvalidProgram as fault:
        diagnostics.log(2, f"the Program is not valid: {fault}")
        reason = "A value that was made under a test on the data is used after it, by a way that staging cannot follow."
        fix = "pass it on in a variable, a list, a dict or an attribute of a plain class."
        remedies.refuse_program(ConversionError(reason, fix))
    remove_dead_code(session.program)
    finish.finish(session)
    if session.libraries.callbacks:
        replace_ops(session.program, lambda op: [] if op in session.libraries.callbacks else None)
    return restorer


def _is_the_functions(session: Session, error: Exception) -> bool:
    is_stagings = isinstance(error, (ConversionError, RecursionError)) or is_about_stand_in(error)
    return not (session.signal or session.is_scouting or is_stagings)


def _raises_at_once(session: Session, error: Exception) -> bool:
    acts = any(op.primitive.role in (Role.WRITE, Role.HOST, Role.CHECK) for op in session.program.body.walk())
    return not acts and not objects.holds_stand_in(error) and error.__context__ is None


def _is_left_to_python(session: Session, error: Exception) -> bool:
    """An error may be a flaw in staging's imitation of Python. Only a `raise` after some work deserves a Program."""
    if not session.has_object_code or is_interruption(error):
        return False
    frame, instruction = origin(error)
    return _raises_at_once(session, error) or not (instruction == "RAISE_VARARGS" and code_role(frame.f_code))


def _with_opaque_library(session: Session, refusal: Refusal) -> Plan | None:
    """A new start, if the refusal is a library's and has no remedy. Earlier ones may have been for its sake."""
    library, old = boundaries.to_blame(refusal.error.position, session.plan.opaque), session.plan
    if library is None or session.is_scouting or session.libraries.refused:
        return None
    if library not in sys.stdlib_module_names and _has_remedy(session, refusal):
        return None
    return old.anew(old.opaque.at(library, value=refusal.error))


def _has_remedy(session: Session, refusal: Refusal) -> bool:
    return any(remedy.new_sites() for remedy in _remedies(session, refusal))


def _with_host_op(session: Session) -> Plan | None:
    """A refusal outside every library's call may come of one too, as when its result cannot be joined."""
    plan, key = session.plan, session.libraries.refused
    return plan.anew(plan.hosted.at(key or EVERYWHERE)) if key or plan.library_work else None


def _adopt_remedy(session: Session, refusal: Refusal) -> bool:
    """Whether there is reason to stage again."""
    plan, place = session.plan, (refusal.error.reason, refusal.error.position)
    if session.is_scouting:
        plan.scouted_refusals.add(place)
        return True
    diagnostics.log(2, f"staging {plan.name}, attempt {plan.attempts}, is refused: {refusal.error.reason}")
    return any(map(plan.adopt, _remedies(session, refusal)))


def _remedies(session: Session, refusal: Refusal) -> list[Decision]:
    plan, place = session.plan, (refusal.error.reason, refusal.error.position)
    # These change what staging sees, so any refusal may come of them. One that a scout met too is no surprise.
    general = [plan.copies_anyway] if session.asks_by_key else []
    general += [plan.never_scouts] if plan.has_guessed and place not in plan.scouted_refusals else []
    general += [plan.lends_read_only] if session.tensors and session.opaque.memory else []
    copies = plan.copied.at(*(key for key, can_copy in session.inputs.uncopied.items() if can_copy))
    remedies = refusal.remedies if all(session.inputs.uncopied.values()) else []  # which would only unroll
    return [copies, *(topic.at(EVERYWHERE) for topic in general), *remedies]
