"""Nodes that transform values."""

import functools
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from pixfeed.base.errors import ConfigError
from pixfeed.base.hashing import key_of
from pixfeed.base.memory import Workspace
from pixfeed.data.image_refs import ImageRefs, Images, sizes_of
from pixfeed.data.roles import fill_of
from pixfeed.data.schema import Schema
from pixfeed.data.spec import Spec
from pixfeed.dataset import following
from pixfeed.dataset.access import stacked
from pixfeed.dataset.annotations import check_counts, check_sizes, per_object
from pixfeed.dataset.following import Roles
from pixfeed.dataset.nodes import Gathering, Node, Request, Values
from pixfeed.ops.base import RowKeys, SaltedSteps
from pixfeed.ops.boxes import RecordCrop
from pixfeed.ops.planner import Chain, infer_spec, materialize, route_for
from pixfeed.ops.scenes import Scene
from pixfeed.ops.sharing import run_together
from pixfeed.ops.source_geometry import RecordGeometry
from pixfeed.ops.user import Apply, ApplyBatch, BatchTransform


@functools.lru_cache
def map_key(seed: int) -> int:
    return key_of("map", seed)


class RandomNode(Node):
    def _keyed_by(self, seed: int | None, is_random: bool) -> None:
        self.seed, self.key, self.is_random = seed, map_key(seed or 0), is_random
        self.salt = self.next_salt
        if is_random:
            self.next_salt += 1
        self.redraws |= is_random and seed is None

    def _row_keys(self, rows: np.ndarray, request: Request) -> RowKeys:
        """Return the loader's keys for this epoch, or fixed keys if seeded or outside a loader."""
        if request.row_keys and self.seed is None:
            return request.row_keys
        return RowKeys(self.key, rows)


class Mapped(RandomNode):
    """A node that applies a chain of transforms to each of some columns.

    Args:
        followers: For each image whose pixels move, the roles of the columns aligned with it.
        crops: For each added column, the image whose crop it records, and the recording step.
        watched: For each image that goes through a user's function, the columns that need it to
            keep its size.
        scales: For each second image at another scale, its size relative to the main image.
    """

    def __init__(
        self,
        parent: Node,
        steps: Mapping[str, SaltedSteps],
        seed: int | None,
        next_salt: int,
        followers: Mapping[str, Roles] | None = None,
        crops: dict[str, tuple[str, RecordCrop]] | None = None,
        watched: dict[str, set[str]] | None = None,
        scales: dict[str, Fraction] | None = None,
    ) -> None:
        followers, crops = dict(followers or {}), crops or {}
        watched, scales = watched or {}, scales or {}
        is_random = any(step.is_random for chain in steps.values() for step, _ in chain)
        # Consecutive maps fuse into one chain, unless both are random and their seeds differ.
        if (
            isinstance(parent, Mapped)
            and (parent.seed == seed or not (is_random and parent.is_random))
            and parent.fuses_with(steps, followers)
        ):
            followers = parent.followers | followers
            crops = parent.crops | crops
            watched = parent.watched | watched
            scales = parent.scales | scales
            earlier = {name: chain.steps for name, chain in parent.chains.items()}
            steps = earlier | {name: earlier.get(name, ()) + more for name, more in steps.items()}
            if not is_random:
                seed, is_random = parent.seed, parent.is_random
            parent = parent.parents[0]
        self._inherit(parent)
        self._keyed_by(seed, is_random)
        self.next_salt = next_salt  # the steps have salts of their own
        self.chains: dict[str, Chain] = {name: Chain(chain) for name, chain in steps.items()}
        made = {name: chain.output(parent.specs[name]) for name, chain in self.chains.items()}
        self.followers: dict[str, Roles] = followers
        self.scales: dict[str, Fraction] = scales
        for image, roles in followers.items():
            for name, role in roles.items():
                if name not in self.chains:
                    made[name] = following.spec_after(name, role, parent.specs[name], made[image])
        self.crops: dict[str, tuple[str, RecordCrop]] = crops
        # A column with a function of its own is the user's to keep aligned.
        own = {name for name, chain in steps.items() if not all(it.is_compiled for it, _ in chain)}
        self.watched: dict[str, set[str]] = {k: v - own for k, v in watched.items() if v - own}
        made |= {k: Spec((it.values,), np.dtype(np.float32)) for k, (_, it) in crops.items()}
        self.specs = parent.specs | made

    def fuses_with(self, steps: Mapping[str, SaltedSteps], followers: Mapping[str, Roles]) -> bool:
        """Return whether `steps` can be appended to this node's chains.

        They cannot if a user's function on a mask or on boxes must run between their moves.
        """
        moves = any(step.is_geometric for chain in steps.values() for step, _ in chain)
        if self.crops and (moves or not self.crops.keys().isdisjoint(steps)):
            return False
        for image, roles in (*self.followers.items(), *followers.items()):
            if self.followers.get(image, roles) != followers.get(image, roles):
                return False
            for name, role in roles.items():
                earlier = self.chains[name].steps if name in self.chains else ()
                own = [*steps.get(name, ()), *earlier]
                if own and (role != "image" or any(isinstance(it, Apply) for it, _ in own)):
                    return False
        return True

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parent = self.parents[0]
        follows = self.followers or self.crops
        needs = self._needs(names) if follows else names
        values = yield parent, rows, needs, request
        row_keys = self._row_keys(rows, request)
        space = request.space
        scenes = self._scenes(values) if (follows or self.watched) and len(rows) else {}
        done = self._views(values, row_keys, space) if len(self.chains) > 1 else {}
        for name, chain in self.chains.items():
            scene = scenes.get(name)
            if name in values and name not in done:
                done[name] = chain.run(values[name], parent.specs[name], row_keys, space, scene)
            elif scene is not None:
                scene.follow(route_for(chain.steps, values[name].spec), row_keys)  # type: ignore[union-attr]
        for image, roles in self.followers.items():
            if image in scenes:
                done |= following.carried(scenes[image], roles, values, self.specs, space)
        for name, (image, record) in self.crops.items():
            if name in names:
                nothing = np.empty((0, record.values), np.float32)
                done[name] = record.of(scenes[image]) if len(rows) else nothing
        unasked = set(needs) - set(names) if follows else ()
        return {name: value for name, value in (values | done).items() if name not in unasked}

    def _needs(self, names: Sequence[str]) -> list[str]:
        """Return the columns to read: `names`, the images they belong to, and their boxes."""
        needs = names = [self.crops[name][0] if name in self.crops else name for name in names]
        for image, roles in self.followers.items():
            steps = [step for step, _ in self.chains[image].steps]
            is_needed = image in names and any(it.needs_boxes or it.needs_mask for it in steps)
            if is_needed or not roles.keys().isdisjoint(names):
                others = following.boxes_among(roles), self._needed_mask(image)
                needs = [*needs, image, *filter(None, others)]
        return list(dict.fromkeys(needs))

    def _needed_mask(self, image: str) -> str | None:
        is_needed = any(step.needs_mask for step, _ in self.chains[image].steps)
        return following.mask_among(self.followers[image]) if is_needed else None

    def _scenes(self, values: Values) -> dict[str, Scene]:
        """Create a scene for each image that has annotations, and for its second images."""
        scenes: dict[str, Scene] = {}
        for image, roles in self.followers.items():
            if image in values and not roles.keys().isdisjoint(values):
                sizes = check_sizes(values, image, roles, self.parents[0].specs, self.scales)
                check_counts(values, [name for name in per_object(roles) if name in values])
                boxes: Any = values.get(following.boxes_among(roles) or "")
                mask: Any = None
                if name := self._needed_mask(image):
                    mask = values[name], fill_of(roles[name])
                for name in (image, *(k for k in roles if roles[k] == "image" and k in values)):
                    scale = self.scales.get(name, Fraction(1))
                    scenes[name] = Scene(sizes * scale.numerator // scale.denominator, boxes, mask)
        traced = {image for image, _ in self.crops.values()}
        traced |= {image for image, names in self.watched.items() if names & values.keys()}
        for image in (traced & values.keys()) - scenes.keys():
            scenes[image] = Scene(check_sizes(values, image, {}, self.parents[0].specs))
        return scenes

    def _views(self, values: Values, row_keys: RowKeys, space: Workspace) -> Values:
        """Run together the chains that read the same files, and return the columns they make."""
        refs = next((values[name] for name in self.chains if name in values), None)
        if not isinstance(refs, ImageRefs) or refs.spec.is_fixed:
            return {}
        chains = {name: chain for name, chain in self.chains.items() if values.get(name) is refs}
        programs = {
            k: found for k, chain in chains.items() if (found := chain.only_program(refs.spec))
        }
        if len(programs) < 2:
            return {}
        made = run_together([*programs.values()], refs, row_keys, space)
        return dict(zip(programs, made, strict=True)) if made else {}


def _array_or_list(values: Images, space: Workspace) -> Any:
    made = materialize(values, space)
    return np.stack(made) if type(made) is list and len({it.shape for it in made}) == 1 else made


class Batched(RandomNode):
    """A node for one batch transform. It may add columns that were not requested.

    `watched` are the columns that must change too if the images change size.
    """

    def __init__(
        self,
        parent: Node,
        schema: Schema,
        transform: BatchTransform,
        seed: int | None,
        watched: set[str],
    ) -> None:
        self._inherit(parent)
        self._keyed_by(seed, transform.is_random)
        self.transform, self.watched, self.per_batch = transform, watched, True
        self.names, self.keys = schema.names, schema.keys
        self.made = transform.outputs({name: self.specs[name] for name in self.names}, self.keys)
        self.specs = self.specs | self.made

    def gather(self, rows: np.ndarray, names: Sequence[str], request: Request) -> Gathering:
        parent = self.parents[0]
        if self.made.keys().isdisjoint(names):
            return (yield parent, rows, names, request)
        if request.row_keys is None:
            name = type(self.transform).__name__
            raise ConfigError(f"{name} depends on the batch, so it works only in a Loader")
        wanted = list(dict.fromkeys([*self.names, *(n for n in names if n in parent.specs)]))
        values = yield parent, rows, wanted, request
        if isinstance(self.transform, ApplyBatch):  # a user's function may take mixed sizes
            batch = {name: _array_or_list(it, request.space) for name, it in values.items()}
        else:
            batch = stacked(values, request.space)
        image = self.keys[0]
        spec = parent.specs[image] or infer_spec(batch[image], None)
        row_keys = self._row_keys(rows, request)
        made = self.transform.apply_batch(batch, spec, self.keys, row_keys, self.salt)
        if any(made[name] is batch[name] for name in self.watched.intersection(names)):
            after = infer_spec(made[image], spec)
            if after.is_image:
                scene = Scene(sizes_of(batch[image], spec.planar))
                scene.check(sizes_of(made[image], after.planar), self.transform)
        return {name: value for name, value in made.items() if name in names or name not in wanted}


def maps_in(top: Node) -> list[Mapped]:
    return [node for node in top.tree() if isinstance(node, Mapped)]


def refuse_stale_geometry(node: Node, schema: Schema, mover: str) -> None:
    """Refuse to move pixels after `RecordGeometry`, whose column would then be out of date."""
    for other in maps_in(node):
        for name, (_, record) in other.crops.items():
            if isinstance(record, RecordGeometry) and name in schema.names:
                raise ConfigError(f"{mover} moves pixels, so put it before RecordGeometry")
