"""Linking of fused instructions into a record for `kernels.core.machine`. This imports Numba."""

import itertools

from pixfeed.kernels.core.kernel import Kernel, compile_together
from pixfeed.kernels.core.machine import EXECUTE, Arm, Linked, Step
from pixfeed.ops.instructions import Branch, Call, Instruction


def flattened(instructions: list[Instruction], first: int = 0) -> list[Call | Step]:
    """Flatten instructions to calls, with jumps for branches. Steps are numbered from `first`."""
    steps: list[Call | Step] = []
    for instruction in instructions:
        if not isinstance(instruction, Branch):
            steps.append(instruction.call())
            continue
        # The branch, then each arm followed by a jump to the end.
        starts = [first + len(steps) + 1]
        arms = []
        for arm in instruction.arms:
            arms.append(flattened(arm, starts[-1]))
            starts.append(starts[-1] + len(arms[-1]) + 1)
        choices = map(Arm, itertools.accumulate(instruction.chances), starts)
        steps.append(Step(None, salt=instruction.salt, arms=tuple(choices)))
        for calls in arms:
            steps += [*calls, Step(None, arms=(Arm(1.0, starts[-1]),))]
    return steps


def link(
    steps: list[Call | Step], bytes_per_pixel: int, planar: bool, encoded: bool, is_unusual: bool
) -> Linked:
    """Compile the kernels that the steps need, and return the record that runs them.

    The flags say what the source images may be: channels-first (`planar`), undecoded files
    (`encoded`), or progressive JPEGs and coefficient files (`is_unusual`).
    """
    from_planes = decoder = footprint = reduction = reduced = None
    readers: tuple[Kernel | None, ...] = (None, None)
    if planar:
        from pixfeed.kernels.images import values

        from_planes = values.from_planes.kernel
    if encoded:
        from pixfeed.kernels.jpeg import coefficients, decode, progressive

        decoder = decode.decoder
        if is_unusual:
            readers = progressive.READER, coefficients.READER
        if steps and isinstance(steps[0], Call):
            first = steps[0].op
            footprint, reduction, reduced = first.footprint, first.reduction, first.reduced
    linked = tuple(
        Step(step.op.kernel, [step.params], step.is_random, step.salt, in_place=step.op.in_place)
        if isinstance(step, Call)
        else step
        for step in steps
    )
    for_files = decoder, *readers, footprint, reduction, reduced
    ops = [step.kernel for step in linked]
    # Roughly the slowest first. The first op shares much code with its decoding helpers.
    compile_together(filter(None, (*for_files, *ops[:1], EXECUTE, *ops[1:], from_planes)))
    return Linked(linked, bytes_per_pixel, from_planes, *for_files)


def link_geometry(steps: list[Call | Step]) -> Linked:
    """Link the steps with each op's geometry function instead of its pixel kernel."""
    linked = tuple(
        Step(step.op.geometry, [step.params], step.is_random, step.salt, tilt=step.op.tilt)
        if isinstance(step, Call)
        else step
        for step in steps
    )
    return Linked(linked, 0, None, None, None, None, None, None, None)
