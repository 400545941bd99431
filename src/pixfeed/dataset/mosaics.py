"""`mosaic` and `blend`, which combine several rows of a dataset into one."""

import contextlib
import copy
from collections.abc import Generator, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from pixfeed.base import checks
from pixfeed.base.errors import ConfigError, SlotError, at_slots
from pixfeed.base.hashing import key_of
from pixfeed.base.lazy import cached_property
from pixfeed.data.image_refs import as_image_refs
from pixfeed.data.roles import fill_of, name_of
from pixfeed.data.spec import Lists, Spec
from pixfeed.dataset import following, lookalikes
from pixfeed.dataset.annotations import check_sizes, per_object
from pixfeed.dataset.blocks import Runs, runs_of
from pixfeed.dataset.build import dataset_list
from pixfeed.dataset.dataset import Dataset, derived
from pixfeed.dataset.nodes import Gathering, Node, Request, Values, slice_rows
from pixfeed.dataset.transform_nodes import RandomNode, refuse_stale_geometry
from pixfeed.ops.base import Geometric, Random, RowKeys, Transform
from pixfeed.ops.instructions import Call, Instruction
from pixfeed.ops.planner import infer_spec, materialize, program_for, route_for
from pixfeed.ops.scenes import Scene
from pixfeed.ops.warps import RandomAffine
from pixfeed.ops.windows import fill_pixel, fill_values

_PARTNER_COUNTERS = 1 << 48  # the gap between a row's counter and its partners'


class _Part(NamedTuple):
    """The batch's own rows, or one partner for each of some slots."""

    slots: np.ndarray
    rows: np.ndarray
    values: Values


class _Partnered(RandomNode):
    """A node that combines a row with random partner rows, with probability `chance`."""

    count: int  # the number of rows that are combined

    def __init__(self, ds: Dataset, chance: float, seed: int | None) -> None:
        self._inherit(ds.node)
        if self.per_batch or ds.schema.views or ds.schema.image_key not in ds.columns:
            raise ConfigError(
                f"{self.hides_geometry} needs one image in each row, before any Views"
            )
        self.chance = checks.number("p", chance, 0, 1)
        self._keyed_by(None if seed is None else checks.seed(seed), is_random=True)
        self.image = ds.schema.image_key
        self.roles = following.aligned_with(self.image, ds.schema.roles, self.specs)
        self.pictures = [self.image, *(k for k, role in self.roles.items() if role == "image")]

    @cached_property
    def _shards(self) -> tuple[Runs, np.ndarray | None]:
        """Return the runs of rows that are stored together, and each row's stored position."""
        runs = runs_of(self.parents[0])
        return runs, None if runs.table is None else np.argsort(runs.table)

    def _partners(self, rows: np.ndarray, row_keys: RowKeys, number: int) -> np.ndarray:
        from pixfeed.kernels.order import uniforms

        shares = uniforms(row_keys.counters, key_of("partner", row_keys.key, self.salt, number))
        if not self.is_streamed:
            return np.asarray(shares * self.length, np.int64)
        runs, stored = self._shards  # a row's own shard is the one that is sure to be open
        shards = np.searchsorted(runs.starts, rows if stored is None else stored[rows], "right")
        first, stop = runs.starts[shards - 1], runs.starts[shards]
        return runs.rows(first + (shares * (stop - first)).astype(np.int64))

    def _parts(
        self, rows: np.ndarray, names: Sequence[str], request: Request, row_keys: RowKeys
    ) -> Generator[Any, Values, list[_Part]]:
        """Read the rows and their partners in one go."""
        from pixfeed.kernels.order import branch_uniforms

        chosen = np.flatnonzero(
            branch_uniforms(row_keys.counters, row_keys.key, self.salt) < self.chance
        )
        groups = [np.arange(len(rows))]
        if len(chosen):
            groups += [chosen] * (self.count - 1)
        slots = np.concatenate(groups)
        ends = np.cumsum([*map(len, groups)])
        others = [self._partners(rows, row_keys, k)[chosen] for k in range(1, len(groups))]
        every = np.concatenate([rows, *others])
        if request.row_keys:
            apart = np.searchsorted(ends, np.arange(len(slots)), "right") * _PARTNER_COUNTERS
            counters = request.row_keys.counters[slots] + apart * (2 * self.salt + 1)
            request = request._replace(row_keys=RowKeys(request.row_keys.key, counters))
        with self._naming(_Part(slots, every, {}), partners_from=len(rows)):
            values = yield self.parents[0], every, names, request
        runs = (slice(end - len(own), end) for own, end in zip(groups, ends.tolist(), strict=True))
        return [
            _Part(slots[run], every[run], {k: slice_rows(it, run) for k, it in values.items()})
            for run in runs
        ]

    @contextlib.contextmanager
    def _naming(self, part: _Part, partners_from: int = 0) -> Iterator[None]:
        """Report a failure against the batch's row, and name the partner if that is what failed."""
        try:
            yield
        except SlotError as error:
            reason, row = error.reason, int(part.rows[error.slot])
            if error.slot >= partners_from:
                reason = f"in its partner ({self.parents[0].origin(row) or f'row {row}'}), {reason}"
            raise SlotError(int(part.slots[error.slot]), reason) from error.__cause__

    def _reading(self, parts: Sequence[_Part], number: int) -> AbstractContextManager[None]:
        return self._naming(parts[number]) if number else contextlib.nullcontext()

    def _joined(
        self, parts: list[_Part], row_keys: RowKeys, names: Sequence[str], request: Request
    ) -> Values:
        raise NotImplementedError

    def _all_objects(self, name: str, parts: Sequence[_Part]) -> Lists:
        first: Any = parts[0].values[name]
        rows = list(first)
        for slots, _, values in parts[1:]:
            for slot, more in zip(slots.tolist(), materialize(values[name]), strict=True):
                if isinstance(more, list):
                    rows[slot] = rows[slot] + more
                elif len(more):
                    rows[slot] = np.concatenate([rows[slot], more]) if len(rows[slot]) else more
        return Lists(rows, self.specs[name] or first.spec)

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        joined = [name for name in names if name == self.image or name in self.roles]
        if not joined or not len(rows):
            return (yield self.parents[0], rows, names, request)
        needs = [*names, self.image, following.boxes_among(self.roles) or self.image]
        row_keys = self._row_keys(rows, request)
        parts = yield from self._parts(rows, list(dict.fromkeys(needs)), request, row_keys)
        made = parts[0].values | self._joined(parts, row_keys, joined, request)
        return {name: made[name] for name in names}


@dataclass(frozen=True)
class _Corner(Random, Geometric):
    """A transform that puts an image in one corner of the canvas, as seen through `view`."""

    number: int
    size: int
    chance: float
    fill: tuple[float, ...]
    view: RandomAffine | None

    def output(self, spec: Spec) -> Spec:
        if spec.dtype != np.uint8 or spec.planar:
            raise ConfigError(f"mosaic needs channels-last uint8 images, but these are {spec}")
        fill_pixel(self, self.fill, spec)
        canvas = spec.sized(2 * self.size, 2 * self.size)
        return self.view.output(canvas) if self.view else canvas

    def _viewing(self, spec: Spec, salt: int) -> list[Instruction]:
        return self.view.instructions(spec, salt + 1) if self.view else []

    def instructions(self, spec: Spec, salt: int) -> list[Instruction]:
        from pixfeed.kernels.images import mosaic

        views = tuple(it.call().params for it in self._viewing(spec, salt))  # type: ignore[union-attr]
        fill = np.frombuffer(fill_pixel(self, self.fill, spec), np.uint8)
        corner = mosaic.Corner(self.number, self.size, self.chance, fill, views, view_salt=1)
        return [Call(mosaic.place, corner, salt)]

    def route(self, spec: Spec, salt: int) -> list[Instruction]:
        return [*self.instructions(spec, salt), *self._viewing(spec, salt)]


class Mosaic(_Partnered):
    count = 4
    hides_geometry = "mosaic"

    def __init__(self, ds: Dataset, size: int, p: float, fill: Any, seed: int | None) -> None:
        super().__init__(ds, p, seed)
        self.size = checks.integer("size", size, 2, 4096)
        self.fill = fill_values(fill)
        self._set_view(None)

    def _set_view(self, view: RandomAffine | None) -> None:
        self.view = view
        before = self.parents[0].specs
        self.corners = [_Corner(k, self.size, self.chance, self.fill, view) for k in range(4)]
        made: dict[str, Spec | None] = {}
        for name in self.pictures:
            spec = before[name]
            made[name] = self.corners[0].output(spec) if spec else None
        for name, role in self.roles.items():
            if name not in made:
                made[name] = following.spec_after(name, role, before[name], made[self.image])
        self.specs = before | made

    def fused_with(self, transform: Transform, seed: int | None) -> Node | None:
        """Fuse with an affine that only scales and shifts, which then needs no full canvas."""
        if type(transform) is not RandomAffine or self.view or seed != self.seed:
            return None
        warps = transform.degrees or transform.shear or transform.perspective
        if warps or transform.dtype or {transform.fill} != set(self.fill):
            return None
        fused = copy.copy(self)
        fused.next_salt += 1
        fused._set_view(transform)
        return fused

    def _combined_images(
        self, name: str, parts: list[_Part], row_keys: RowKeys, request: Request
    ) -> np.ndarray:
        out = None
        for corner, (slots, _, values) in zip(self.corners, parts, strict=False):
            images: Any = values[name]
            spec = self.parents[0].specs[name] or getattr(images, "spec", None)
            refs = as_image_refs(images, spec or infer_spec(images, None))
            program = program_for(((corner, self.salt),), refs.spec.sized(None, None))
            size = program.result.shape
            if out is None:
                out = request.space.allocate((len(slots), *size), np.dtype(np.uint8))
            for run in np.split(np.arange(len(slots)), np.flatnonzero(np.diff(slots) > 1) + 1):
                own = slice(slots[run[0]], slots[run[-1]] + 1)
                with self._reading(parts, corner.number), at_slots(run):
                    program.fill(refs.take(run), row_keys.take(own), size, out[own], request.space)
        return np.asarray(out)

    def _joined(
        self, parts: list[_Part], row_keys: RowKeys, names: Sequence[str], request: Request
    ) -> Values:
        seconds = {name: self.roles[name] for name in self.pictures[1:] if name in names}
        if seconds:
            for number, part in enumerate(parts):
                with self._reading(parts, number):
                    check_sizes(part.values, self.image, seconds, self.parents[0].specs)
        pictures = [name for name in names if name in self.pictures]
        made: Values = {k: self._combined_images(k, parts, row_keys, request) for k in pictures}
        if not (annotations := [name for name in names if name not in made]):
            return made
        carried = []
        plain = Spec((None, None, len(self.fill)), np.dtype(np.uint8))
        for corner, (slots, rows, values) in zip(self.corners, parts, strict=False):
            with self._reading(parts, corner.number):
                sizes = check_sizes(values, self.image, self.roles, self.parents[0].specs)
            scene = Scene(sizes, values.get(following.boxes_among(self.roles) or ""))  # type: ignore[arg-type]
            scene.follow(route_for(((corner, self.salt),), plain), row_keys.take(slots))
            moved = following.carried(scene, self.roles, values, self.specs, request.space)
            carried.append(_Part(slots, rows, moved))
        for name in annotations:
            if name_of(self.roles[name]) != "mask":
                made[name] = self._all_objects(name, carried)
                continue
            made[name] = masks = np.asarray(carried[0].values[name])
            for slots, _, values in carried[1:]:  # each has the fill wherever its image is not
                own = np.asarray(values[name])
                masks[slots] = np.where(own == fill_of(self.roles[name]), masks[slots], own)
        return made


class Blend(_Partnered):
    count = 2
    hides_geometry = "blend"

    def __init__(self, ds: Dataset, p: float, alpha: float, seed: int | None) -> None:
        super().__init__(ds, p, seed)
        self.alpha = checks.positive("alpha", alpha)

    def _blended(self, name: str, parts: list[_Part], row_keys: RowKeys, request: Request) -> Any:
        images = materialize(parts[0].values[name], request.space)
        for part in parts[1:]:
            with self._naming(part):
                others = materialize(part.values[name])
            for slot, other in zip(part.slots.tolist(), others, strict=True):
                own = images[slot]
                if own.shape != other.shape:
                    shapes = f"{name!r} is {own.shape} and its partner's is {other.shape}"
                    raise SlotError(slot, f"{shapes}. Give images one size before blend()")
                key = key_of("blend", row_keys.key, row_keys.counters[slot], self.salt) % 2**64
                share = np.float32(np.random.default_rng(key).beta(self.alpha, self.alpha))
                mixed = own * share + other * (1 - share)
                own[:] = mixed if own.dtype.kind not in "iu" else np.rint(mixed)
        return images

    def _joined(
        self, parts: list[_Part], row_keys: RowKeys, names: Sequence[str], request: Request
    ) -> Values:
        made = {k: self._blended(k, parts, row_keys, request) for k in names if k in self.pictures}
        return made | {name: self._all_objects(name, parts) for name in names if name not in made}


def _with_inferred_roles(ds: Dataset, mover: str) -> Dataset:
    (ds,) = dataset_list("ds", [ds])
    return derived(ds, *lookalikes.settled(ds.node, ds.schema, mover))


def mosaic(
    ds: Dataset,
    size: int,
    p: float = 1.0,
    fill: float | Sequence[float] = 114,
    *,
    seed: int | None = None,
) -> Dataset:
    """Combine each image with three random others into a YOLO-style mosaic, 2 x `size` square.

    The four images meet at a random point, and bring their masks, boxes and keypoints. Columns with
    no role come from the row itself. A streamed row's partners come from its own shard.

    Args:
        size: The length in pixels that each image's long side is resized to.
        p: The probability that a row becomes a mosaic. Otherwise its image is centred alone.
        fill: The pixel value of the empty canvas: one number, or one per channel.
        seed: Gives each row the same mosaic in every epoch. By default, a loader samples new ones
            each epoch.

    >>> pf.mosaic(ds, 24)[0]["image"].shape
    (48, 48, 3)
    """
    ds = _with_inferred_roles(ds, "mosaic")
    refuse_stale_geometry(ds.node, ds.schema, "mosaic")
    return derived(ds, Mosaic(ds, size, p, fill, seed))


def blend(ds: Dataset, p: float, alpha: float = 32, *, seed: int | None = None) -> Dataset:
    """Blend images with random partners and join their objects, as MixUp for detection does.

    Args:
        ds: A dataset whose images are all the same size.
        p: The probability that a row is blended.
        alpha: An image's weight is sampled from Beta(alpha, alpha).
        seed: Gives each row the same blend in every epoch. By default, a loader samples new ones
            each epoch.

    >>> found = ds.with_columns(boxes=[[[1, 1, 9, 9]]] * 8).with_roles(boxes="boxes")
    >>> len(pf.blend(found, 1)[0]["boxes"])
    2
    """
    ds = _with_inferred_roles(ds, "blend")
    masks = [name for name, role in ds.schema.roles.items() if name_of(role) == "mask"]
    if shown := [name for name in masks if name in ds.columns]:
        raise ConfigError(f"blend cannot mix the class ids of {shown[0]!r}. Drop it with select()")
    if ds.schema.label_key in ds.columns and not per_object(ds.roles):
        raise ConfigError(
            "blend joins objects, and would not mix the labels. Use T.MixUp for those"
        )
    ds = derived(ds, *following.without(ds.node, ds.schema, masks))
    return derived(ds, Blend(ds, p, alpha, seed))
