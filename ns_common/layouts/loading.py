"""The one way from a folder to a Capture. It never prompts, and never writes."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np

from ns_common.camera import scale_of
from ns_common.capture import Capture
from ns_common.capture.checks import check_camera, check_points
from ns_common.capture.photo_cache import PhotoCache
from ns_common.errors import UserError, listed, require_within
from ns_common.layouts.conventions import Conventions, Transform
from ns_common.layouts.frame_files import FrameFiles
from ns_common.layouts.options import LoadOptions
from ns_common.layouts.readers.listing import Frame, Listing
from ns_common.layouts.readers.sizes import downscaled, fitted
from ns_common.layouts.record import Arrangement, CaptureRecord, name_of
from ns_common.limits import DEFAULT_SIDE, require_at_most

PHOTO_MEMORY = 3e9
"""The bytes of decoded photos that are kept by default."""
_MALFORMED = OSError, ValueError, TypeError, LookupError, AssertionError, RuntimeError, ArithmeticError, EOFError
"""What a reader, or one of nerfstudio's dataparsers, raises for files that are not as it expects."""


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedCapture(Capture):
    """All the photos of a capture on disk, held-out ones too. Each is read when it is first used."""

    listing: Listing
    """This is what the capture's files say about the photos that are in use."""
    arrangement: Arrangement
    files: FrameFiles

    def split(self, name: Literal["train", "val", "test"]) -> Capture:
        """Gives the photos to train on, or the held-out ones. `val` is `test`, unless the capture lists both."""
        if not (views := self.arrangement.split[name]):
            raise UserError(
                f"{self.listing.folder} has no usable photo to {'train on' if name == 'train' else 'hold out'}. "
                "A capture needs at least one of each."
            )
        return self.subset(views)

    def check(self) -> None:
        """Refuses unreadable photos, and sparse points that are in other coordinates than the cameras."""
        self.files.check()
        check_points(self, self.listing.folder)

    def record(self, with_points: bool) -> CaptureRecord:
        """Makes the record by which a run later finds this capture again. It reads every photo's file.

        A model that draws from the capture needs its sparse points too. Splats need them only for their first step.
        """
        placed = _in_world(self.listing.frames, self.listing, self.arrangement)
        record = CaptureRecord.of(self.arrangement, placed, self.files.frames)
        return replace(record, points=(self.points, self.point_colours)) if with_points else record


def load_capture(
    path: str | PathLike[str],
    options: LoadOptions | None = None,
    *,
    check: bool = True,
    conventions: Conventions | None = None,
    record: CaptureRecord | None = None,
    cache: PhotoCache | None = None,
) -> LoadedCapture:
    """Reads the capture at `path`, in any layout, into a world that is centred on its cameras and has z up.

    Args:
        path: Its folder, or its transforms.json.
        options: The size of the photos, and where a COLMAP project's parts are.
        check: Whether to read every photo now, so that a fault comes out at once.
        conventions: Another way to read, split or place it.
        record: A run's record. The capture then has that run's photos, split and world, or is refused.
        cache: Where decoded photos are kept, if several captures share one budget of memory.
    """
    path, options, conventions = Path(path), options or LoadOptions(), conventions or Conventions()
    require_within(options, 16, math.inf, "max_photo_side")
    require_within(options, 1, math.inf, "downscale_factor")
    if not path.exists():
        raise UserError(f"There is no capture at {path}: the path does not exist.")
    with _as_messages(path):
        listing = conventions.read(path, options)
        if not listing.frames:
            raise UserError(f"{path} has no usable photo: it lists none.")
        require_at_most("photos", len(listing.frames), path)
        listing = replace(listing, frames=record.select(listing) if record else listing.frames)
        for frame in listing.frames:
            check_camera(frame.camera, frame.lens, frame.path)
        if record:
            arrangement = _as_recorded(record, listing, options)
        else:
            listing, arrangement = _arranged(listing, options, conventions)
        files = _frame_files(listing, arrangement, options, cache or PhotoCache(PHOTO_MEMORY))
        points, colours = record.points if record and record.points else _points(listing, arrangement)
    capture = LoadedCapture(
        files.cameras,
        files.photos,
        points,
        colours,
        [frame.path.name for frame in files.frames],
        files.depths,
        arrangement.world_transform,
        listing=listing,
        arrangement=arrangement,
        files=files,
    )
    if check:
        capture.check()
    return capture


@contextmanager
def _as_messages(path: Path) -> Iterator[None]:
    """Turns the errors that a malformed capture causes into a UserError that names it."""
    try:
        yield
    except KeyError as error:
        raise UserError(f"Cannot read the capture at {path}: it has no entry {error}.") from error
    except _MALFORMED as error:
        raise UserError(f"Cannot read the capture at {path}: {error}") from error


def _downscaled(listing: Listing, side: int, factor: int | None) -> tuple[list[Frame], int]:
    """Gives the frames with their paths in the downscaled folder that suits, and that folder's factor."""
    if listing.sized:
        return listing.frames, 1
    return downscaled(listing.frames, listing.folder, max(side, DEFAULT_SIDE), factor)


def _arranged(listing: Listing, options: LoadOptions, conventions: Conventions) -> tuple[Listing, Arrangement]:
    """Splits and places a capture that no run has recorded, and drops the frames whose photos are missing.

    They are dropped last, so that losing a file changes neither the other photos' split nor the world transform.
    """
    requested = options.max_photo_side, options.downscale_factor
    files, factor = _downscaled(listing, *requested)
    missing = [str(frame.path) for frame in files if not frame.path.is_file()]
    if len(missing) == len(files):
        raise UserError(
            f"{listing.folder} has no usable photo: none of its {len(files)} files exists, such as {missing[0]}."
        )
    if missing:
        print(f"Leaving out {len(missing)} of {len(files)} photos, whose files are missing: {listed(missing)}")
    kept = {old: new for new, old in enumerate(index for index, frame in enumerate(files) if frame.path.is_file())}
    frames = [listing.frames[index] for index in kept]
    arrangement = Arrangement(
        [name_of(frame, listing) for frame in frames],
        {name: [kept[view] for view in own if view in kept] for name, own in conventions.split(listing).items()},
        conventions.transform(listing) @ listing.axes,
        _time_range(listing.frames),
        factor,
        requested,
    )
    return replace(listing, frames=frames), arrangement


def _as_recorded(record: CaptureRecord, listing: Listing, options: LoadOptions) -> Arrangement:
    """Verifies the capture against a run's record, and gives the recorded arrangement.

    The photos come from the recorded downscaled folder, unless the options now ask for another size.
    """
    arrangement, requested = record.arrangement, (options.max_photo_side, options.downscale_factor)
    files = _downscaled(listing, options.max_photo_side, arrangement.downscale_factor)[0]
    record.verify(listing, _in_world(listing.frames, listing, arrangement), files)
    if requested == tuple(arrangement.requested_size):
        return arrangement
    return replace(arrangement, downscale_factor=_downscaled(listing, *requested)[1], requested_size=requested)


def _time_range(frames: Sequence[Frame]) -> tuple[float, float]:
    """Gives the times that become 0 and 1, which is the range of the viewer's slider and of camera paths.

    Times that already lie within that range are kept as they are.
    """
    times = [frame.camera.time for frame in frames if frame.camera.time is not None]
    if times and (untimed := [frame.path for frame in frames if frame.camera.time is None]):
        raise UserError(f"The frame of {untimed[0]} has no time, though others have one.")
    return (0.0, 1.0) if not times or 0 <= min(times) <= max(times) <= 1 else (min(times), max(times))


def _from_listing(listing: Listing, arrangement: Arrangement) -> Transform:
    """Gives the transform to the world from the listing's coordinates, in which the reader may have changed axes."""
    return arrangement.world_transform @ np.linalg.inv(listing.axes)


def _in_world(frames: Sequence[Frame], listing: Listing, arrangement: Arrangement) -> list[Frame]:
    """Moves the frames' cameras into the world, and scales their times to run from 0 to 1.

    The cameras are rounded to 32 bits, as nerfstudio holds them, so its commands draw exactly the trained ones.
    """
    transform, (first, last), placed = _from_listing(listing, arrangement), arrangement.time_range, []
    for frame in frames:
        camera = frame.camera
        pose = transform @ camera.pose
        pose[:3, :3] /= np.linalg.norm(pose[:3, :3], axis=0)  # Rescaling a world often scales whole matrices.
        fx, fy, cx, cy = np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float32).tolist()
        time = None if camera.time is None else float(np.float32((camera.time - first) / (last - first or 1)))
        pose = pose.astype(np.float32).astype(np.float64)
        placed.append(replace(frame, camera=replace(camera, pose=pose, fx=fx, fy=fy, cx=cx, cy=cy, time=time)))
    return placed


def _frame_files(listing: Listing, arrangement: Arrangement, options: LoadOptions, cache: PhotoCache) -> FrameFiles:
    """Chooses the files to read, and fits each camera to the size of its file."""
    frames, factor = _downscaled(listing, options.max_photo_side, arrangement.downscale_factor)
    if not listing.sized:
        frames = fitted(frames, factor)
        # With no folder for the factor that was asked for, the rest of the shrinking is done here.
        shrink = min(1.0, factor / (options.downscale_factor or factor))
        options = replace(options, photo_scale=options.photo_scale * shrink)
    return FrameFiles(_in_world(frames, listing, arrangement), options, scale_of(arrangement.world_transform), cache)


def _points(listing: Listing, arrangement: Arrangement) -> tuple[np.ndarray, np.ndarray]:
    """Reads the sparse points and their colours, moves the points into the world, and drops any that are not finite."""
    (points, colours), transform = listing.points(), _from_listing(listing, arrangement)
    with np.errstate(all="ignore"):
        points = (points @ transform[:3, :3].T + transform[:3, 3]).astype(np.float32)
    finite = np.isfinite(points).all(1)
    if not finite.all():
        print(f"Leaving out {(~finite).sum():,} of {len(points):,} points, which are not finite.")
    return points[finite], colours[finite]
