"""Runs `accept`, which updates a folder of baselines from a folder of new images. No other command replaces an input.

The files of BASELINE and NEW are paired as for `compare`. A new file is copied over its baseline if their verdict
fails, and is added if it has none. A baseline that NEW lacks is obsolete, and is removed under --prune. Most of the
code here makes sure that no symbolic link, filter or error leads to the loss of a baseline that is still needed.

A job's files are the baseline and then the new file, or only the one that exists. Its output is the baseline's path.
"""

import os
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import accumulate, combinations

from imgops.batch import folders, pairing, unreadable
from imgops.batch.gather import GatheredJobs, make_error_jobs, pair_folders, sort_jobs
from imgops.batch.jobs import Batch, Job, attempt_step
from imgops.batch.lone_file import require_decodable
from imgops.batch.workers import Workers
from imgops.commands.compare import jobs as verdict_steps
from imgops.commands.run import Plan, Run
from imgops.core.filetypes import split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import ReadError, UsageError, WriteError
from imgops.io import listing
from imgops.io.geo.find_sidecars import has_sidecar
from imgops.io.listing import FolderListing, resolve_option_files
from imgops.io.output_guard import OutputGuard
from imgops.io.publish import Output, has_same_content, nearest_existing_folder, open_output


class AcceptRun(Run):
    """Copies each new image that fails its verdict over its baseline, and under --prune removes obsolete baselines."""

    reports_actions = True
    rules_must_match = False

    _all_files: Sequence[InputFile]  # all that the two folders hold, whatever the filters

    def make_plan(self) -> Plan:
        """Pair the two folders, give each job the baseline that it may change, and put the jobs in running order."""
        baseline, new = _open_folders(self.arguments, self.parsed_options)
        self._all_files = [*baseline.unfiltered.values(), *new.unfiltered.values()]
        options = resolve_option_files(self.parsed_options, self)

        jobs = pair_folders([baseline, new], options)
        jobs += make_error_jobs(baseline, is_a=True) + make_error_jobs(new, is_a=False)
        gathered = GatheredJobs(sort_jobs(jobs), has_many_results=True, folders=[baseline, new])
        batch, gathered = self.start_batch(options, gathered)

        option_file_guard = OutputGuard(lambda: gathered.option_files)
        filtered_partners = _find_filtered_partners(baseline, new, options.suffix)
        jobs = [_assign_baseline(job, baseline, new, option_file_guard, filtered_partners) for job in gathered.jobs]
        _refuse_conflicting_copies(batch, jobs)
        plain, linked, obsolete = _split_into_phases(jobs)
        return Plan(batch, plain + linked + obsolete, has_many_results=True, non_image_count=gathered.non_image_count)

    def results(self) -> Generator[Result, None, None]:
        """Copy the new files that are added or differ, then deal with the obsolete baselines, and yield each result."""
        plain, linked, obsolete = _split_into_phases(self.plan.jobs)
        had_error = False
        for jobs in filter(None, (plain, linked)):
            with closing(_copy_all(self.plan.batch, jobs, self.workers)) as results:
                for result in results:
                    had_error |= result.status in ("error", "mismatch")
                    yield result
        yield from self._prune(obsolete, had_error)

    def _prune(self, obsolete: Sequence[Job], had_error: bool) -> Iterator[Result]:
        """Remove each obsolete baseline if that is asked for and safe, and yield its result."""
        batch = self.plan.batch
        needed_by = _find_needed_paths(self._all_files, obsolete) if obsolete else {}
        for job in obsolete:
            assert job.output
            if link := needed_by.get(job.output.path):
                result = _kept_result(job, f"as {link} is a link to it")
            elif not batch.options.prune:
                advice = "remove it by hand" if _why_not_standalone(job.files[0]) else "--prune removes it"
                result = _kept_result(job, f"which is no longer made; {advice}")
            elif had_error:
                result = _kept_result(job, "as nothing is removed after an error")
            else:
                result = attempt_step(_remove_baseline, batch, job)
                had_error = result.status == "error"
            yield result


# Planning


def _open_folders(arguments: Sequence[str], options: Options) -> tuple[FolderListing, FolderListing]:
    """List and check BASELINE and NEW. A BASELINE that does not exist yet counts as empty."""
    if len(arguments) != 2:
        raise UsageError("accept takes two folders, BASELINE and NEW")
    baseline_name, new_name = arguments
    is_first_run = not os.path.lexists(baseline_name)
    for name in [new_name] if is_first_run else arguments:
        if not os.path.isdir(name):
            raise UsageError(f"{name}: is not a folder; accept takes two folders, BASELINE and NEW")

    if is_first_run:
        baseline = FolderListing(baseline_name, os.path.realpath(baseline_name), files={}, faults={}, passed_over=[])
    else:
        baseline = folders.open_folder(baseline_name, options)
    new = folders.open_folder(new_name, options)
    if _is_within(baseline.path, new.path) or _is_within(new.path, baseline.path):
        raise UsageError(f"{baseline_name} and {new_name} are one folder, or one is in the other; keep them apart")

    folders.require_includes_to_match([baseline, new], options)
    if options.prune and baseline.files and not new.files:
        # The filters may select only obsolete baselines, so NEW need only have an image without the filters.
        unfiltered = listing.list_folder(new_name, raw=bool(options.raw))
        listing.require_images(new._replace(files=unfiltered.files))
    else:
        folders.require_images(new, options)
    baseline, new = unreadable.flag_unreadable_files([baseline, new], options.suffix)
    return baseline, new


def _find_filtered_partners(baseline: FolderListing, new: FolderListing, suffixes: Sequence[str]) -> dict[str, str]:
    """Find the baselines that seem obsolete only because a filter hides their partner in NEW, and map each to it."""
    left_out = (name for name in new.unfiltered if name not in new.files and name not in baseline.unfiltered)
    left_out_by_stem = {pairing.pairing_stem(name, suffixes): new.input(name).name for name in left_out}
    if not left_out_by_stem:
        return {}
    stems = {name: pairing.pairing_stem(name, suffixes) for name in baseline.files}
    return {name: left_out_by_stem[stem] for name, stem in stems.items() if stem in left_out_by_stem}


def _assign_baseline(
    job: Job,
    baseline: FolderListing,
    new: FolderListing,
    option_file_guard: OutputGuard,
    filtered_partners: Mapping[str, str],
) -> Job:
    """Return the job with the baseline that it may write or remove as its output, or with a result that says why not.

    `option_file_guard` recognises the files that options and rules name, such as the masks of --ignore.
    """
    if job.has_early_status("error"):
        return job
    target = baseline.input(job.title)
    is_paired = job.early_result is None
    # A baseline that is a link is itself replaced, because the file that it leads to may serve other baselines too.
    output = Output(target.name, _resolve_folder(target.path), may_replace=is_paired, is_baseline=True)
    if _is_obsolete(job):
        if reason := _reason_to_keep(job, output, new, option_file_guard, filtered_partners):
            return job._replace(early_result=_kept_result(job, reason))
    elif reason := _reason_to_refuse(job, output, baseline, new):
        return job._replace(early_result=job.make_result("error", reason))
    return job._replace(output=output)


def _reason_to_keep(
    job: Job, output: Output, new: FolderListing, option_file_guard: OutputGuard, filtered_partners: Mapping[str, str]
) -> str | None:
    """Return why a baseline without a partner must stay even under --prune, or None if it may be removed."""
    [file] = job.files
    if job.title in filtered_partners:
        return f"whose screenshot {filtered_partners[job.title]} is only filtered out"
    if option_file_guard.input_name_at(file.path):
        return "which is a mask"
    if output.path != os.path.normpath(file.path):
        return "which lies behind a link to a folder"
    if file.member is None and _is_occupied(new.input(job.title).path):
        return f"as {new.name} has something in its place that is not an image"
    return None


def _reason_to_refuse(job: Job, output: Output, baseline: FolderListing, new: FolderListing) -> str | None:
    """Return why a file of NEW cannot become the baseline, or None if it can."""
    extensions = {split_extension(file.name)[1].lower() for file in job.files if file.member is None}
    if len(extensions) > 1:
        return (
            f"{job.names[1]}: has another extension than {output.name}; remove that baseline to accept the new format"
        )
    if _is_within(output.path, new.path):
        # The message names the link, because removing the baseline's own path would remove the file in NEW.
        link = next(step for step in _steps_to(baseline, job.title) if os.path.islink(step.path))
        return f"{link.name}: is a link that leads into {new.name}; remove the link"
    if not output.may_replace and job.files[0].member is None and _is_occupied(output.path):
        existing = [step.name for step in _steps_to(baseline, job.title) if os.path.lexists(step.path)]
        if not existing:
            return f"{baseline.name}: cannot be made, as a file is in the way; name another folder for the baselines"
        return f"{existing[-1]}: is in the way; move or remove it to accept {job.names[0]}"
    return None


def _steps_to(folder: FolderListing, relative: str) -> list[InputFile]:
    """Return the folder, each subfolder on the way to a file in it, and then that file."""
    steps = accumulate(relative.split("/"), lambda parent, name: f"{parent}/{name}")
    return [InputFile(folder.name, folder.path), *map(folder.input, steps)]


def _refuse_conflicting_copies(batch: Batch, jobs: Sequence[Job]) -> None:
    """Raise a WriteError if two new files differ but, through a link to a folder, would replace the same baseline."""
    jobs_by_baseline: dict[str, list[Job]] = {}
    for job in jobs:
        if job.output and not _is_obsolete(job):
            jobs_by_baseline.setdefault(job.output.path, []).append(job)
    for sharing_jobs in jobs_by_baseline.values():
        for first, second in combinations(sharing_jobs, 2):
            _refuse_conflict(batch, first, second)


def _refuse_conflict(batch: Batch, first: Job, second: Job) -> None:
    """Raise a WriteError if two jobs with the same baseline have different new files, and either would be copied."""
    assert first.output and second.output
    first_new = first.files[-1]
    second_new = second.files[-1]
    with suppress(OSError), open(first_new.path, "rb") as stream:  # a file that cannot be read gets its own error
        if not has_same_content(stream, second_new.path) and (_would_copy(batch, first) or _would_copy(batch, second)):
            raise WriteError(
                f"{first_new.name} and {second_new.name} differ, but {first.output.name} and {second.output.name} are "
                f"one file; replace the link with a copy, or accept one of them, as with --include {first.title!r}"
            )


def _would_copy(batch: Batch, job: Job) -> bool:
    """Return whether the job's new file has no baseline yet, or fails its verdict."""
    if job.early_result:
        return True
    outcome = attempt_step(verdict_steps.compare_job, batch, job._replace(output=None))
    return isinstance(outcome, Result) and outcome.status not in ("equal", "error")


def _split_into_phases(jobs: Sequence[Job]) -> tuple[list[Job], list[Job], list[Job]]:
    """Return the jobs on ordinary files, on symbolic links and on obsolete baselines, which are run in that order.

    Links come second because a link may lead to a baseline that has just been replaced.
    """
    plain: list[Job] = []
    linked: list[Job] = []
    obsolete: list[Job] = []
    for job in jobs:
        if _is_obsolete(job):
            obsolete.append(job)
        elif _has_link(job):
            linked.append(job)
        else:
            plain.append(job)
    return plain, linked, obsolete


def _is_obsolete(job: Job) -> bool:
    """Return whether the job is about a baseline that has no partner in NEW."""
    return job.early_result is not None and job.early_result.status == "unpaired" and job.early_result.b is None


def _has_link(job: Job) -> bool:
    """Return whether any of the job's files is reached through a symbolic link."""
    return any(os.path.realpath(file.path) != os.path.normpath(file.path) for file in job.files)


# Copying and removing


def _copy_all(batch: Batch, jobs: Sequence[Job], workers: Workers) -> Generator[Result, None, None]:
    """Have the workers run the jobs that have an output, and yield every job's result in order."""
    pending = [job for job in jobs if job.output]
    with closing(workers.map(_copy_unless_equal, batch, pending, warm_up=verdict_steps.check_job)) as outcomes:
        for job in jobs:
            yield job.early_result if job.early_result and not job.output else next(outcomes)


def _copy_unless_equal(batch: Batch, job: Job) -> Result:
    """Copy the job's new file to its baseline unless their verdict passes, and return the result."""
    assert job.output
    new_file = job.files[-1]
    stamp_before = _modification_stamp(new_file)
    has_baseline = not job.early_result

    verdict = None
    if has_baseline:
        result = verdict_steps.compare_job(batch, job._replace(output=None))
        assert isinstance(result, Result)
        if result.status == "equal":
            return result
        verdict = result.verdict

    for file in job.files:
        _require_standalone_file(file, "copy")
    require_decodable(batch, job, new_file)  # under options such as --page, a verdict reads only part

    if not batch.options.dry_run:
        with open_output(job.output, sync=True) as copy, open(new_file.path, "rb") as original:
            shutil.copyfileobj(original, copy)
            if _modification_stamp(new_file) != stamp_before:
                raise ReadError(f"{new_file.name}: changed while it was read; run this again once it is complete")
    return _action_result(batch, job, "replaced" if has_baseline else "added", verdict=verdict)


def _remove_baseline(batch: Batch, job: Job) -> Result:
    """Remove the job's obsolete baseline, and return the result."""
    assert job.output
    _require_standalone_file(job.files[0], "remove")
    if not batch.options.dry_run:
        try:
            os.remove(job.output.path)
        except OSError as error:
            raise WriteError(f"{job.output.name}: cannot be removed: {error.strerror}") from None
    return _action_result(batch, job, "removed")


def _require_standalone_file(file: InputFile, action: str) -> None:
    """Raise a WriteError unless the input is one whole file. `action` is what the user then has to do by hand."""
    if reason := _why_not_standalone(file):
        raise WriteError(f"{file.name}: {reason}, and accept handles only whole single files; {action} it by hand")


def _why_not_standalone(file: InputFile) -> str | None:
    """Return why an input cannot be copied or removed as one file, or None if it can."""
    if file.member is not None:
        return "is one of several tensors in a file"
    return "has a sidecar (a metadata file beside it)" if has_sidecar(file.path) else None


def _action_result(batch: Batch, job: Job, action: str, **details: object) -> Result:
    """Return the result for a baseline that was added, replaced or removed, or would be without --dry-run."""
    assert job.output
    if batch.options.dry_run:
        return job.make_result("skipped", f"would be {action}", output=job.output.name, **details)
    return job.make_result("ok", action, output=job.output.name, **details)


def _kept_result(job: Job, reason: str) -> Result:
    """Return the result for a baseline that has no partner, but is not removed."""
    return job.make_result("skipped", f"kept {job.names[0]}, {reason}")


def _find_needed_paths(files: Sequence[InputFile], obsolete: Sequence[Job]) -> dict[str, str]:
    """Return the paths that --prune must not remove, each with the name of a file that needs it.

    Those are the paths of the files that are not obsolete, and of everything that their links lead to.
    """
    obsolete_paths = {job.files[0].path for job in obsolete}
    remaining = (file for file in files if file.path not in obsolete_paths)
    return {path: file.name for file in remaining for path in _follow_links(file.path)}


# Paths


def _follow_links(path: str) -> Iterator[str]:
    """Yield the path and, if it is a link, each further link and the file at the end, each with its folder resolved."""
    seen = set()
    while (path := _resolve_folder(path)) not in seen:
        seen.add(path)
        yield path
        if os.path.islink(path):
            path = os.path.join(os.path.dirname(path), os.readlink(path))


def _resolve_folder(path: str) -> str:
    """Return the path with the links in its folder resolved. If the path itself is a link, that one stays."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _is_within(path: str, folder: str) -> bool:
    """Return whether the path is the folder itself or lies below it."""
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _is_occupied(path: str) -> bool:
    """Return whether something exists at this path, or a file is in the place of one of its parent folders."""
    return os.path.lexists(path) or not os.path.isdir(nearest_existing_folder(path))


def _modification_stamp(file: InputFile) -> tuple[int, int, int] | None:
    """Return the inode, size and time that show whether a file was rewritten, or None if they cannot be read."""
    try:
        status = os.stat(file.path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
