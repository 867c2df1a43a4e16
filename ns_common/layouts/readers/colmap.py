"""COLMAP projects: choosing among their models, and listing the chosen one's frames."""

from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from ns_common.camera import Z_UP_FROM_Y_DOWN, Camera
from ns_common.capture.lens import FISHEYE, NO_360, RATIONAL, Lens
from ns_common.errors import UserError, listed
from ns_common.layouts.finding import colmap_models, is_colmap_model, models_in
from ns_common.layouts.options import ColmapOptions, LoadOptions
from ns_common.layouts.readers import colmap_files
from ns_common.layouts.readers.colmap_files import ColmapCamera, ColmapImage
from ns_common.layouts.readers.listing import SPLITS, Cloud, Files, Frame, Listing
from ns_common.layouts.readers.masks import with_named_masks

GENERAL_MODELS = {
    "SIMPLE_PINHOLE": RATIONAL,
    "PINHOLE": RATIONAL,
    "SIMPLE_RADIAL": RATIONAL,
    "RADIAL": RATIONAL,
    "OPENCV": RATIONAL,
    "FULL_OPENCV": RATIONAL,
    "SIMPLE_FISHEYE": FISHEYE,
    "FISHEYE": FISHEYE,
    "SIMPLE_RADIAL_FISHEYE": FISHEYE,
    "RADIAL_FISHEYE": FISHEYE,
    "OPENCV_FISHEYE": FISHEYE,
    "SIMPLE_DIVISION": "DIVISION",
}
"""Each of these camera models is a more general one with equal focal lengths, or with some coefficients at 0."""


def read_colmap(folder: Path, options: LoadOptions) -> Listing:
    """Lists the frames of the COLMAP project in `folder`, with the split in its train_list.txt and the like, if any."""
    colmap, files = options.colmap or ColmapOptions(), Files(folder)
    model = _choose_model(folder, colmap.model, options.largest_model)
    axes = Z_UP_FROM_Y_DOWN if colmap.y_is_down else np.eye(4)
    cameras, images = colmap_files.read_cameras(model), colmap_files.read_images(model)
    images_path = colmap_files.model_file(model, "images")

    def png_in(subfolder: Path | None, image: ColmapImage) -> Path | None:
        return subfolder and files(str((subfolder / image.name).with_suffix(".png")))

    frames = []
    for image in images:
        if not (np.isfinite([*image.quaternion, *image.translation]).all() and any(image.quaternion)):
            raise UserError(f"In {images_path}, the pose of {image.name} is singular or not finite.")
        if image.camera_id not in cameras:
            raise UserError(f"In {images_path}, {image.name} has camera {image.camera_id}, which the model lacks.")
        camera, lens = _camera_and_lens(cameras[image.camera_id], axes @ _pose(image))
        frames.append(Frame(files(f"{colmap.images}/{image.name}"), camera, lens, depth=png_in(colmap.depths, image)))
    if colmap.masks and options.find_masks:
        frames = with_named_masks(frames, files(str(colmap.images)), files(str(colmap.masks)))
    elif colmap.masks:
        frames = [replace(frame, mask=png_in(colmap.masks, image)) for frame, image in zip(frames, images, strict=True)]
    splits = {
        split: {files(f"{colmap.images}/{line}") for line in colmap_files.text_lines(path)}
        for split in SPLITS
        if (path := folder / f"{split}_list.txt").is_file()
    }

    def points() -> Cloud:
        positions, colours = colmap_files.read_points(model)
        return positions @ axes[:3, :3].T, colours

    return Listing(folder, frames, points, splits, axes[:3], axes=axes)


def largest_model(models: Sequence[Path], among: Set[str] = frozenset()) -> Path:
    """Chooses the model that has most of the photos with the file names `among`, and then most photos in all.

    If there was a choice, a note says which was made.
    """
    if len(models) == 1:
        return models[0]
    names = {model: [Path(image.name).name for image in _images_if_any(model)] for model in models}
    chosen = max(models, key=lambda model: (sum(name in among for name in names[model]), len(names[model])))
    others = listed([f"{model.name} has {len(names[model])}" for model in models if model != chosen])
    print(f"Of {len(models)} COLMAP models, using {chosen}, which has {len(names[chosen])} photos ({others}).")
    return chosen


def _images_if_any(model: Path) -> list[ColmapImage]:
    return colmap_files.read_images(model) if colmap_files.model_file(model, "images").is_file() else []


def _choose_model(folder: Path, named: Path | None, largest: bool) -> Path:
    """Finds the folder of the model to read: the `named` one, or else the `largest` or the first of the usual ones."""
    if named and is_colmap_model(folder / named):
        return folder / named
    usual = colmap_models(folder, sub_models=largest)
    models = models_in(folder / named) if named and largest else usual
    if models:
        return largest_model(models)
    if named:
        found = listed([model.relative_to(folder).as_posix() for model in usual])
        raise UserError(
            f"There is no COLMAP model in {folder / named}: it has no cameras.bin or cameras.txt."
            + (f" --colmap-path could name {found}." if found else "")
        )
    raise UserError(
        f"{folder} has no transforms.json, transforms_train.json or COLMAP model. Name the capture with --data. "
        "For another layout, end the command with its dataparser."
    )


def _pose(image: ColmapImage) -> np.ndarray:
    """Inverts an image's world-to-camera rotation and translation."""
    pose = np.eye(4)
    pose[:3, :3] = Rotation.from_quat(np.roll(image.quaternion, -1)).as_matrix().T
    pose[:3, 3] = -pose[:3, :3] @ image.translation
    return pose


def _camera_and_lens(camera: ColmapCamera, pose: np.ndarray) -> tuple[Camera, Lens]:
    """Separates a COLMAP camera into its pinhole part and its distortion."""
    if camera.model == "EQUIRECTANGULAR":
        raise UserError(NO_360)
    if camera.model not in colmap_files.CAMERA_MODELS:
        raise colmap_files.unsupported_model(camera.model)
    values, model = camera.parameters, GENERAL_MODELS.get(camera.model, camera.model)
    fx, fy = (values[name] if name in values else values["f"] for name in ("fx", "fy"))
    coefficients = tuple(values.get(name, 0.0) for name in colmap_files.CAMERA_MODELS[model].split()[4:])
    return Camera(pose, fx, fy, values["cx"], values["cy"], camera.width, camera.height), Lens(coefficients, model)
