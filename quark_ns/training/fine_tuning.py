"""Fine-tuning on one capture, such that the run never ends worse than it began."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ns_common.capture.sparse_points import Points
from ns_common.errors import UserError
from ns_common.image.evaluation import psnrs
from ns_common.training import Plan, State, distributed
from quark_ns.data.datasets import Dataset, LazyDataset, MixedDataset, MultiSceneDataset, SingleSceneDataset
from quark_ns.network.quark import Quark
from quark_ns.rendering.synthesis import Synthesizer
from quark_ns.sources.scene import Scene
from quark_ns.training.depth_points import DepthPointEstimator
from quark_ns.training.recipe import Recipe
from quark_ns.training.training import QuarkTraining
from quark_ns.training.validation import Candidate, interpolations, select, validation_views
from quark_ns.weights.names import from_stored, to_stored

_PHOTOS_FOR_NO_OVERFITTING = 70
"""The share of the crops that are the capture's own is its number of photos over this. A small capture would be
memorised, so augmented copies of it and generated scenes make up the rest."""
_MIN_OWN_SHARE = 0.35
"""The least that this share may be, so that even a tiny capture is learned from."""

_MAX_OWN_SHARE = 0.85
"""The most that it may be, so that even a large capture is trained with some augmentation."""


class FineTuning(QuarkTraining):
    """A run on one capture. It first estimates depth maps at the photos, whose points then guide the network.

    A few photos are validation views. They take no part in training or in the depth maps, neither as targets nor as
    sources. After the last step they select among the final weights and their interpolations with the initial ones.
    Unless one of those is clearly better, the run ends as it began or, if it had finished before, as it ended then.

    `scene` is what the run draws from: every photo, the validation views among them.
    """

    def __init__(self, network: Quark, scene: Scene, recipe: Recipe, plan: Plan, state: State | None = None) -> None:
        count = len(scene.capture.cameras)
        if count < 2:
            raise UserError("Quark needs at least two training photos: one to draw, and one to draw it from.")
        self.validation_views = validation_views(count)
        self.training_views = [view for view in range(count) if view not in self.validation_views]
        self.scene = self._unguided = scene
        super().__init__(network, LazyDataset(self._build_dataset), recipe, plan, state)

        self._withheld_views = self.validation_views
        self._estimator: DepthPointEstimator | None = None
        if self._resumed:
            stored = self._resumed["fine_tuning"]
            self._initial, self._withheld_views = from_stored(stored["initial"]), stored["withheld_views"]
            self._fallbacks = [Candidate(from_stored(one["weights"]), one["guided"]) for one in stored["fallbacks"]]
            if stored["depth_points"]:
                self.scene = scene.with_depth_points([points.numpy() for points in stored["depth_points"]])
        else:
            self._initial = deepcopy(network.state_dict())
            self._fallbacks = [Candidate(self._initial, guided=False)]

        # The sweep's correction starts at zero, so any other value shows that the initial weights were trained.
        if network.preset.prior and self._initial["sweep.correction.weight"].any() and not recipe.whole_network:
            network.requires_grad_(False)
            for stage in network.depth_stage, network.layer_stage, network.blending:
                stage.requires_grad_(True)

    def _continues(self, state: State) -> bool:
        return "fine_tuning" in state and ("poses" not in state or self.scene.capture.has_poses(state["poses"]))

    def step(self) -> Tensor:
        if self._withheld_views != self.validation_views:  # Stored depth maps that drew on the validation views.
            self.scene, self._withheld_views = self._unguided, self.validation_views
        wanted = not self.scene.depth_points and self.recipe.survey and self.network.preset.prior
        if wanted and (found := distributed.broadcast(self._estimate_depth_points)):
            by_view, none = dict(zip(self.training_views, found, strict=True)), np.zeros((0, 3), np.float32)
            self.scene = self.scene.with_depth_points([by_view.get(view, none) for view in range(len(self.scene))])
            self.dataset, self._estimator = LazyDataset(self._build_dataset), None
        loss = super().step()
        if self.steps_done == self.plan.steps:
            self._select_model()
        return loss

    def state_dict(self) -> State:
        fine_tuning = {
            "initial": to_stored(self._initial),
            "fallbacks": [{"weights": to_stored(one.weights), "guided": one.guided} for one in self._fallbacks],
            "depth_points": [torch.from_numpy(points) for points in self.scene.depth_points],
            "withheld_views": self._withheld_views,
        }
        return super().state_dict() | {"poses": self.scene.capture.poses, "fine_tuning": fine_tuning}

    def training_scene(self, guided: bool = True) -> Scene:
        """The scene without the validation views. Training, the depth maps and validation all draw from it."""
        if not (guided and self.scene.depth_points):
            return self._unguided_training_scene
        return self._unguided_training_scene.with_depth_points(
            [self.scene.depth_points[view] for view in self.training_views]
        )

    @cached_property
    def _unguided_training_scene(self) -> Scene:
        return self._unguided.subset(self.training_views)

    def _build_dataset(self) -> Dataset:
        """Mixes the capture's own crops with those of its augmented copies and of generated scenes."""
        scene = self.training_scene()
        augmented = MultiSceneDataset([scene.capture], scene.preset, self.recipe, self.plan, scene.device)
        share = float(np.clip(len(self.scene) / _PHOTOS_FOR_NO_OVERFITTING, _MIN_OWN_SHARE, _MAX_OWN_SHARE))
        return MixedDataset(SingleSceneDataset(scene, self.plan), augmented, share)

    def _estimate_depth_points(self) -> Sequence[Points]:
        """Makes the depth maps that are due, and gives their points once all are made.

        They come from the initial weights, so a run that is resumed before they are complete finds the same.
        """
        if self._estimator is None:
            synthesizer = self._synthesizer(Candidate(self._initial, guided=False))
            self._estimator = DepthPointEstimator(synthesizer, self.plan.random(0))
        return self._estimator.advance(
            self.steps_done + 1 - self._schedule_start, self.plan.steps - self._schedule_start
        )

    def _select_model(self) -> None:
        """Scores the candidates on the validation views, and makes the best one the run's result."""
        validation = self.scene.capture.subset(self.validation_views)
        best = self._fallbacks[0]
        if self.validation_views:
            candidates = [
                Candidate(one, guided=True) for one in interpolations(self._initial, self.network.state_dict())
            ]
            best = select(
                self._fallbacks, candidates, lambda one: np.array(psnrs(self._synthesizer(one).render, validation))
            )
        if not self.validation_views:
            print("Two photos leave none to validate on, so the run keeps the weights that it began with.")
        elif best in self._fallbacks:
            print("Training gave no clear gain on this capture, so the run keeps the weights that it began with.")
        self.network.load_state_dict(best.weights)
        self.scene, self._fallbacks = self.scene if best.guided else self._unguided, [best]

    def _synthesizer(self, candidate: Candidate) -> Synthesizer:
        network = deepcopy(self.network)
        network.load_state_dict(candidate.weights)
        return Synthesizer(network, self.training_scene(candidate.guided))
