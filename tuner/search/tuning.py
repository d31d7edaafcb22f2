"""Takes one shape through its exploration and its finals."""

from tuner.search.finals import Finals
from tuner.search.qualifying import HardErrors, Qualifying
from tuner.search.request import Result
from tuner.search.sampling.transfer import nearby_winners
from tuner.search.study import Study
from tuner.search.winners import Winners
from tuner.search.wrong_kernels import WrongKernels
from tuner.store.undecided import UndecidedLog
from tuner.variants.errors import InputError
from tuner.variants.load.archive import has_op_file
from tuner.variants.ops.custom.launch_op import LaunchOp
from tuner.workers.errors import UndecidedError, WorkError
from tuner.workers.lease import Lease
from tuner.workers.pool import Pool


async def tune_shape(pool: Pool, study: Study, winners: Winners, hard_errors: HardErrors, is_for_range: bool) -> Result:
    """The winner is kept at once, so that it survives a crash. It raises UndecidedError if the machine is too busy.

    However the study ends, the kernels that it has shown to be wrong stop serving.
    """
    from tuner.search.exploration import Exploration  # Optuna is slow to import

    op, own_row = study.op, winners.published().get(study.key)
    # A user's op may have the name and the axes of a built-in op. Neither may replace a row of the other.
    if own_row and has_op_file(own_row.binary) == op.is_built_in:
        owner = "an op file" if op.is_built_in else "the built-in op"
        raise InputError(f"the row for {op.name} at {study.shape} belongs to {owner} of that name: use another --store")
    if result := winners.resume(study):
        study.progress.exploring(study.shape, study.setting.device_name, study.reused, study.reused)
        study.progress.note("was already finished by an earlier run that was cut off")
        return result
    wrong, undecided, publishes = WrongKernels(study), UndecidedLog(study.settings.store), study.settings.publish
    try:
        if isinstance(op, LaunchOp) and op.dispute:
            raise WorkError(op.dispute)
        with Lease(pool, study.device_kind, study.experiment) as lease:
            await Exploration(study, lease, nearby_winners(study, winners.rows())).run()
            raced_against = winners.published().get(study.key)
            qualifying = Qualifying(study, lease, winners.rows(), wrong, hard_errors, is_for_range)
            result = await Finals(study, lease, qualifying).run()
    except UndecidedError as error:
        if publishes:
            undecided.add(study.key, str(error))
        raise
    except (InputError, WorkError):
        undecided.forget([study.key])  # or else every night would fail on it
        raise
    finally:
        if publishes:
            winners.withdraw(wrong, study.progress)
    if publishes:
        winners.keep(study, result, raced_against)
    return result
