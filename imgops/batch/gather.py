"""From operands to jobs, before any output is named."""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from os.path import basename, isdir
from typing import NamedTuple

from imgops.batch import folders, pairing, unreadable
from imgops.batch.jobs import Job, JobOperand
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import UsageError
from imgops.io import listing
from imgops.io.listing import Folder

Argument = Constant | list[str]  # one operand: a number, or the paths that were typed for it or match its pattern


class Gathered(NamedTuple):
    jobs: list[Job]
    many: bool  # the operands could stand for several results, so the output is a folder
    common: Sequence[InputFile] = ()  # the files that every job has
    folders: Sequence[Folder] = ()  # the output mirrors the first one's tree
    named: Sequence[InputFile] = ()  # the files that options and rules name

    @property
    def passed_over(self) -> int:
        """How many files in the folders are no images."""
        return sum({folder.path: len(folder.passed_over) for folder in self.folders}.values())


def _alone(relative: str, file: InputFile, is_a: bool, status: str, message: str) -> Job:
    a, b = (file.name, None) if is_a else (None, file.name)
    return Job(relative, (file,), Result(a, b, None, status, message))


def faults_of(folder: Folder, is_a: bool) -> list[Job]:
    return [_alone(place, folder.input(place), is_a, "error", message) for place, message in folder.faults.items()]


def in_order(jobs: list[Job]) -> list[Job]:
    """Only those with a known result can be out of place."""
    return (
        sorted(jobs, key=lambda job: listing.natural_key(job.title)) if any(job.early_result for job in jobs) else jobs
    )


def _sides(given: Sequence[Folder], suffixes: Sequence[str]) -> list[list[str]]:
    """The names on each side. Where one folder is given for all, the last suffixes mark all sides but A's."""
    others = len(given) - 1
    if not suffixes or not others or len({folder.path for folder in given}) > 1:
        return [list(folder.files) for folder in given]
    if len(set(suffixes[-others:])) < others:
        raise UsageError(f"{given[0].name} is given {len(given)} times; give a --suffix for each, in the same order")
    return pairing.sides_in_one_folder(list(given[0].files), suffixes[-others:])


def _unpaired_status(rule: str, is_a: bool) -> str:
    if rule == "allow-added" and not is_a:
        return "added"
    return "skipped" if rule == "skip" else "unpaired"


def paired(given: Sequence[Folder], options: Options) -> list[Job]:
    """A job for each file of the first folder that has a partner in all the others, and for each file left over."""
    first, *others = given
    first_names, *other_names = _sides(given, options.suffix)
    rows = {name: [first.files[name]] for name in first_names}
    left_over = []

    def unpaired(name: str, folder: Folder, lacking: Folder, is_a: bool) -> Job:
        file, status = folder.files[name], _unpaired_status(options.unpaired, is_a)
        return _alone(name, file, is_a, status, f"{file.name}: has no partner in {lacking.name}")

    for other, names in zip(others, other_names, strict=True):
        pairs, only_first, only_other = pairing.by_name(first_names, names, options.suffix)
        left_over += [unpaired(name, first, other, is_a=True) for name in only_first if rows.pop(name, None)]
        left_over += [unpaired(name, other, first, is_a=False) for name in only_other]
        for name, partner in pairs:
            if name in rows:
                rows[name].append(other.files[partner])
    return [Job(name, tuple(files)) for name, files in rows.items()] + left_over


def _refuse_without_pairs(given: Sequence[Folder], options: Options) -> None:
    for folder in given:
        listing.refuse_faults(folder)
    endings = pairing.likely_suffixes(*_sides(given, options.suffix)[:2])
    hint = " ".join(f"--suffix={each}" for each in endings) or "--suffix"
    others = " and ".join(folder.name for folder in given[1:])
    raise UsageError(
        f"no file in {given[0].name} has a partner in {others}; if their names differ by an ending, use {hint}"
    )


def _lagged(folder: Folder, lag: int) -> list[Job]:
    if not (pairs := pairing.by_lag(list(folder.files), lag)):
        raise UsageError(
            f"{folder.name}: no folder here has more than {lag} frame{'s' * (lag > 1)}, so --lag {lag} leaves none"
        )
    return [Job(frame, (folder.files[frame], folder.files[earlier])) for frame, earlier in pairs]


def _from_folders(operands: Sequence[JobOperand | Folder], options: Options) -> Gathered:
    given = [each for each in operands if isinstance(each, Folder)]
    first, *others = given
    folders.require_includes_to_match(given, options)
    # What --include picks may all be new. A baseline with no image at all is more likely a wrong path.
    may_all_be_added = bool(others) and options.unpaired == "allow-added" and folders.is_narrowed(options)
    if may_all_be_added and not first.files and isdir(first.path):
        listing.require_images(listing.list_folder(first.name, raw=bool(options.raw)))
    for folder in others if may_all_be_added else given:
        folders.require_images(folder, options)
    jobs = _lagged(first, options.lag) if options.lag else paired(given, options)
    if others and all(job.early_result for job in jobs) and not may_all_be_added:
        _refuse_without_pairs(given, options)

    def with_the_others(job: Job) -> Job:
        files = iter(job.operands)
        return job._replace(operands=tuple(next(files) if isinstance(each, Folder) else each for each in operands))

    if len(given) < len(operands):
        jobs = [job if job.early_result else with_the_others(job) for job in jobs]
    a = next(each for each in operands if not isinstance(each, Constant))
    jobs += [job for folder in given for job in faults_of(folder, is_a=folder is a)]
    return Gathered(in_order(jobs), True, [each for each in operands if isinstance(each, InputFile)], given)


def _from_several(arguments: Sequence[Argument], options: Options, temporaries: ExitStack) -> Gathered:
    """One operand stands for several files, and each other for one."""
    several, *more = (each for each in arguments if isinstance(each, list) and len(each) > 1)
    if more:
        raise UsageError("only one operand can be a pattern; to pair files by name, give folders")
    if options.lag:
        raise UsageError("--lag takes one folder or one stack, not a pattern")
    others = [_operand(each, options, temporaries) for each in arguments if each is not several]
    if folder := next(chain(filter(isdir, several), (each.name for each in others if isinstance(each, Folder))), None):
        raise UsageError(f"{folder} is a folder, which cannot go with several As; give two folders, or files and one B")
    fixed = [each for each in others if not isinstance(each, Folder)]
    place = arguments.index(several)
    listed = [folders.listed(path, options, temporaries) for path in several]
    folders.require_includes_to_match(listed, options)
    files = [each for folder in listed for each in folder.files.items()]
    folders.require_any(files)
    jobs = [Job(title, (*fixed[:place], file, *fixed[place:])) for title, file in files]
    return Gathered(jobs, True, [each for each in fixed if isinstance(each, InputFile)])


def _operand(argument: Argument, options: Options, temporaries: ExitStack) -> JobOperand | Folder:
    return argument if isinstance(argument, Constant) else folders.open_path(argument[0], options, temporaries)


def gather(
    arguments: Sequence[Argument], options: Options, temporaries: ExitStack, for_verdict: bool = False
) -> Gathered:
    if any(isinstance(each, list) and len(each) > 1 for each in arguments):
        return _from_several(arguments, options, temporaries)
    operands = [_operand(each, options, temporaries) for each in arguments]
    if for_verdict:
        checked = iter(
            unreadable.for_a_verdict([each for each in operands if isinstance(each, Folder)], options.suffix)
        )
        operands = [next(checked) if isinstance(each, Folder) else each for each in operands]
    plain = tuple(each for each in operands if not isinstance(each, Folder))
    if len(plain) < len(operands):
        return _from_folders(operands, options)
    if folders.is_narrowed(options):
        raise UsageError("--include and --exclude choose among the files of a folder, and no operand is one")
    job = Job("", plain)
    return Gathered([job._replace(title=basename(job.names[0]))], many=False)


def all_files(listed: Sequence[Folder]) -> list[InputFile]:
    """Where none may be left out."""
    for folder in listed:
        listing.refuse_faults(folder)
    files = [file for folder in listed for file in folder.files.values()]
    folders.require_any(files)
    return files


def name_of_all(paths: Sequence[str]) -> str:
    return " ".join(paths if len(paths) < 4 else [paths[0], "...", paths[-1]])


def gather_frames(arguments: Sequence[Argument], options: Options, temporaries: ExitStack) -> Gathered:
    """The jobs of `combine`: one for all the files, or with --along one for each."""
    if options.along:
        gathered = gather(arguments, options, temporaries)
        jobs = [job._replace(operands=(FrameSet(job.names[0], job.operands),)) for job in gathered.jobs]
        return gathered._replace(jobs=jobs)
    [paths] = arguments
    assert isinstance(paths, list)
    listed = [folders.listed(path, options, temporaries) for path in paths]
    folders.require_includes_to_match(listed, options)
    frames = FrameSet(name_of_all(paths), tuple(all_files(listed)), listed=len(paths) > 1 or isdir(paths[0]))
    return Gathered([Job(basename(listed[0].path), (frames,))], many=False, folders=listed)
