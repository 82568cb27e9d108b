"""Turns a command's operands into jobs, before any output is named.

There are three cases. Single files and numbers give one job. If one operand is several files, each of those gives a
job. If operands are folders, their files are paired by name, or by --lag, and each pair gives a job. A file that has
no partner or cannot be read gives a job too, whose result is known already.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain
from os.path import basename, isdir
from typing import NamedTuple

from imgops.batch import folders, pairing
from imgops.batch.jobs import Job, JobOperand
from imgops.core.inputs import Constant, FrameSet, InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import UsageError
from imgops.io import listing
from imgops.io.listing import FolderListing

Argument = Constant | list[str]  # one operand: a number, or the paths that were typed for it or match its pattern

_MOST_PATHS_NAMED = 3  # in a message


class GatheredJobs(NamedTuple):
    """A command's jobs, still without outputs, and the inputs that they come from."""

    jobs: list[Job]
    has_many_results: bool  # the operands could stand for several results, so the output is a folder
    common_files: Sequence[InputFile] = ()  # the files that are operands of every job
    folders: Sequence[FolderListing] = ()  # the input folders; the output folder mirrors the first
    option_files: Sequence[InputFile] = ()  # the files that options and rules name

    @property
    def non_image_count(self) -> int:
        """How many files in the folders are not images. A folder that is given twice counts once."""
        counts_by_folder = {folder.path: len(folder.passed_over) for folder in self.folders}
        return sum(counts_by_folder.values())


def gather_jobs(
    arguments: Sequence[Argument], options: Options, temporaries: ExitStack, for_verdict: bool = False
) -> GatheredJobs:
    """List and pair the operands' files, and return a job for each result.

    `temporaries` keeps the copies that are made of pipes. With `for_verdict`, a file in a folder may count as an error
    because imgops cannot read its format, as `unreadable.py` explains.
    """
    if any(map(_is_several_paths, arguments)):
        return _gather_from_file_list(arguments, options, temporaries)

    operands = [_open_operand(argument, options, temporaries) for argument in arguments]
    if for_verdict:
        from imgops.batch.unreadable import flag_unreadable_files

        checked = iter(flag_unreadable_files(_only_folders(operands), options.suffix))
        operands = [next(checked) if isinstance(operand, FolderListing) else operand for operand in operands]
    files_and_numbers = tuple(operand for operand in operands if not isinstance(operand, FolderListing))
    if len(files_and_numbers) < len(operands):
        return _gather_from_folders(operands, options)

    if folders.has_filters(options):
        raise UsageError("--include and --exclude choose among the files of a folder, and no operand is one")
    job = Job("", files_and_numbers)
    return GatheredJobs([job._replace(title=basename(job.names[0]))], has_many_results=False)


def gather_frame_jobs(arguments: Sequence[Argument], options: Options, temporaries: ExitStack) -> GatheredJobs:
    """Return the jobs of `combine`: one for all the files, or with --along one for each file."""
    if options.along:
        gathered = gather_jobs(arguments, options, temporaries)
        jobs = [job._replace(operands=(FrameSet(job.names[0], job.operands),)) for job in gathered.jobs]
        return gathered._replace(jobs=jobs)

    [paths] = arguments
    assert isinstance(paths, list)
    listings = open_all_as_folders(paths, options, temporaries)
    files = tuple(require_all_files(listings))
    frames = FrameSet(abbreviate_paths(paths), files, is_list=len(paths) > 1 or isdir(paths[0]))
    return GatheredJobs([Job(basename(listings[0].path), (frames,))], has_many_results=False, folders=listings)


def open_all_as_folders(paths: Sequence[str], options: Options, temporaries: ExitStack) -> list[FolderListing]:
    """Return a listing for each file or folder. Raise a UsageError if an --include matches a file in none of them."""
    listings = [folders.open_as_folder(path, options, temporaries) for path in paths]
    folders.require_includes_to_match(listings, options)
    return listings


def require_all_files(listings: Sequence[FolderListing]) -> list[InputFile]:
    """Return the files of all these folders. Raise a ReadError if any entry cannot be read, or no file is left."""
    for folder in listings:
        listing.require_no_faults(folder)
    files = [file for folder in listings for file in folder.files.values()]
    folders.require_some_selected(files)
    return files


def abbreviate_paths(paths: Sequence[str]) -> str:
    """Return one name for these paths in messages. Of a long list it shows only the first and the last."""
    return " ".join(paths if len(paths) <= _MOST_PATHS_NAMED else [paths[0], "...", paths[-1]])


def _is_several_paths(argument: Argument) -> bool:
    """Return whether the operand was given as more than one path."""
    return isinstance(argument, list) and len(argument) > 1


def _only_folders(operands: Sequence[JobOperand | FolderListing]) -> list[FolderListing]:
    """Return the operands that are folders."""
    return [operand for operand in operands if isinstance(operand, FolderListing)]


def _only_files(operands: Sequence[JobOperand | FolderListing]) -> list[InputFile]:
    """Return the operands that are single files."""
    return [operand for operand in operands if isinstance(operand, InputFile)]


def _open_operand(argument: Argument, options: Options, temporaries: ExitStack) -> JobOperand | FolderListing:
    """Return the number, file or folder for an operand that is a number or a single path."""
    return argument if isinstance(argument, Constant) else folders.open_path(argument[0], options, temporaries)


def _gather_from_file_list(arguments: Sequence[Argument], options: Options, temporaries: ExitStack) -> GatheredJobs:
    """Return a job for each file of the one operand that is several files. The other operands are in every job."""
    paths, *other_lists = filter(_is_several_paths, arguments)
    assert isinstance(paths, list)
    if other_lists:
        raise UsageError("only one operand can be a pattern; to pair files by name, give folders")
    if options.lag:
        raise UsageError("--lag takes one folder or one stack, not a pattern")

    others = [_open_operand(argument, options, temporaries) for argument in arguments if argument is not paths]
    folder_names = chain(filter(isdir, paths), (folder.name for folder in _only_folders(others)))
    if name := next(folder_names, None):
        raise UsageError(f"{name} is a folder, which cannot go with several As; give two folders, or files and one B")
    fixed = [operand for operand in others if not isinstance(operand, FolderListing)]

    listings = open_all_as_folders(paths, options, temporaries)
    titled_files = [entry for folder in listings for entry in folder.files.items()]
    folders.require_some_selected(titled_files)
    position = arguments.index(paths)
    jobs = [Job(title, (*fixed[:position], file, *fixed[position:])) for title, file in titled_files]
    return GatheredJobs(jobs, has_many_results=True, common_files=_only_files(fixed))


def _gather_from_folders(operands: Sequence[JobOperand | FolderListing], options: Options) -> GatheredJobs:
    """Return the jobs for operands of which at least one is a folder. The other operands are in every job."""
    input_folders = _only_folders(operands)
    first, *others = input_folders
    folders.require_includes_to_match(input_folders, options)

    # Under --unpaired allow-added, the filters may select only new files, and so none in the first folder. But a first
    # folder that has no image even without the filters is more likely a wrong path.
    may_all_be_added = bool(others) and options.unpaired == "allow-added" and folders.has_filters(options)
    if may_all_be_added and not first.files and isdir(first.path):
        listing.require_images(listing.list_folder(first.name, raw=bool(options.raw)))
    for folder in others if may_all_be_added else input_folders:
        folders.require_images(folder, options)

    jobs = _make_lag_jobs(first, options.lag) if options.lag else pair_folders(input_folders, options)
    if others and all(job.early_result for job in jobs) and not may_all_be_added:
        _refuse_without_pairs(input_folders, options)
    if len(input_folders) < len(operands):
        jobs = [job if job.early_result else _insert_fixed_operands(job, operands) for job in jobs]

    operand_a = next(operand for operand in operands if not isinstance(operand, Constant))
    for folder in input_folders:
        jobs += make_error_jobs(folder, is_a=folder is operand_a)
    return GatheredJobs(
        sort_jobs(jobs), has_many_results=True, common_files=_only_files(operands), folders=input_folders
    )


def _insert_fixed_operands(job: Job, operands: Sequence[JobOperand | FolderListing]) -> Job:
    """Return the job with all the operands: its own files in place of the folders, and the others as they are."""
    files = iter(job.operands)
    filled = tuple(next(files) if isinstance(operand, FolderListing) else operand for operand in operands)
    return job._replace(operands=filled)


def pair_folders(input_folders: Sequence[FolderListing], options: Options) -> list[Job]:
    """Return a job for each file of the first folder that has a partner in all the others, then the unpaired jobs."""
    first, *others = input_folders
    first_names, *other_names = _names_by_operand(input_folders, options.suffix)
    files_by_name = {name: [first.files[name]] for name in first_names}
    left_over = []

    def make_unpaired_job(name: str, folder: FolderListing, lacking: FolderListing, is_a: bool) -> Job:
        file = folder.files[name]
        status = _unpaired_status(options.unpaired, is_a)
        return _make_job_with_result(name, file, is_a, status, f"{file.name} has no partner in {lacking.name}")

    for other, names in zip(others, other_names, strict=True):
        pairs, only_in_first, only_in_other = pairing.pair_by_name(first_names, names, options.suffix)
        for name in only_in_first:
            if name in files_by_name:  # otherwise an earlier folder lacked it too, and it has been reported
                del files_by_name[name]
                left_over.append(make_unpaired_job(name, first, other, is_a=True))
        left_over += [make_unpaired_job(name, other, first, is_a=False) for name in only_in_other]
        for name, partner in pairs:
            if name in files_by_name:
                files_by_name[name].append(other.files[partner])
    return [Job(name, tuple(files)) for name, files in files_by_name.items()] + left_over


def _names_by_operand(input_folders: Sequence[FolderListing], suffixes: Sequence[str]) -> list[list[str]]:
    """Return the relative paths of each operand's files.

    If one folder is given for all operands, its files are divided by --suffix. Each operand after A takes one of the
    last suffixes, in order, and A gets the files that have none of those.
    """
    first, *others = input_folders
    if not suffixes or not others or any(other.path != first.path for other in others):
        return [list(folder.files) for folder in input_folders]
    last_suffixes = suffixes[-len(others) :]
    if len(set(last_suffixes)) < len(others):
        raise UsageError(
            f"{first.name} is given {len(input_folders)} times; give a --suffix for each, in the same order"
        )
    return pairing.group_by_suffix(list(first.files), last_suffixes)


def _unpaired_status(policy: str, is_a: bool) -> str:
    """Return the status that this value of --unpaired gives to a file without a partner."""
    if policy == "allow-added" and not is_a:
        return "added"
    return "skipped" if policy == "skip" else "unpaired"


def _refuse_without_pairs(input_folders: Sequence[FolderListing], options: Options) -> None:
    """Raise the error for folders in which no file has a partner. It suggests a --suffix if one would help."""
    for folder in input_folders:
        listing.require_no_faults(folder)
    a_names, b_names, *_ = _names_by_operand(input_folders, options.suffix)
    hint = " ".join(f"--suffix={suffix}" for suffix in pairing.suggest_suffixes(a_names, b_names)) or "--suffix"
    first, *others = (folder.name for folder in input_folders)
    raise UsageError(
        f"no file in {first} has a partner in {' and '.join(others)}; if their names differ by an ending, use {hint}"
    )


def _make_lag_jobs(folder: FolderListing, lag: int) -> list[Job]:
    """Return a job for each frame and the one `lag` frames before it. Raise a UsageError if there is no such pair."""
    pairs = pairing.pair_by_lag(list(folder.files), lag)
    if not pairs:
        frames = "frames" if lag > 1 else "frame"
        raise UsageError(f"{folder.name}: no folder here has more than {lag} {frames}, so --lag {lag} leaves none")
    return [Job(frame, (folder.files[frame], folder.files[earlier])) for frame, earlier in pairs]


def make_error_jobs(folder: FolderListing, is_a: bool) -> list[Job]:
    """Return a job whose early result is an error, for each entry of the folder that cannot be read."""
    return [
        _make_job_with_result(relative, folder.input(relative), is_a, "error", message)
        for relative, message in folder.faults.items()
    ]


def _make_job_with_result(relative: str, file: InputFile, is_a: bool, status: str, message: str) -> Job:
    """Return a job on one file whose result is known already. The result names the file as A or as B."""
    a, b = (file.name, None) if is_a else (None, file.name)
    return Job(relative, (file,), Result(a, b, None, status, message))


def sort_jobs(jobs: list[Job]) -> list[Job]:
    """Return the jobs in the natural order of their titles. Without early results they are in that order already."""
    if not any(job.early_result for job in jobs):
        return jobs
    return sorted(jobs, key=lambda job: listing.natural_key(job.title))
