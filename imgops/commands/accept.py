"""`accept`: makes a folder of baselines pass against new pictures. It is the one command that replaces an input."""

import os
import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from itertools import chain, combinations

from imgops.batch import folders, pairing, unreadable
from imgops.batch.gather import Gathered, faults_of, in_order, paired
from imgops.batch.jobs import Batch, Job, attempt
from imgops.batch.workers import Workers
from imgops.commands.compare import jobs as verdicts
from imgops.commands.run import Plan, Run
from imgops.core.filetypes import split_extension
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.errors import ReadError, UsageError, WriteError
from imgops.io import listing
from imgops.io.find_sidecars import has_sidecar
from imgops.io.listing import Folder
from imgops.io.option_files import with_files
from imgops.io.output_guard import OutputGuard
from imgops.io.publish import Output, nearest_folder, publishing, same_content


def _is_within(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _folders(given: Sequence[str], options: Options) -> tuple[Folder, Folder]:
    if len(given) != 2:
        raise UsageError("accept takes two folders, BASELINE and NEW")
    baseline_name, new_name = given
    is_first_run = not os.path.lexists(baseline_name)
    for name in [new_name] if is_first_run else given:
        if not os.path.isdir(name):
            raise UsageError(f"{name}: is no folder; accept takes two folders, BASELINE and NEW")
    baseline = Folder(baseline_name, os.path.realpath(baseline_name), {}, {}, [])
    if not is_first_run:
        baseline = folders.open_folder(baseline_name, options)
    new = folders.open_folder(new_name, options)
    if _is_within(baseline.path, new.path) or _is_within(new.path, baseline.path):
        raise UsageError(f"{baseline_name} and {new_name} are one folder, or one is in the other; keep them apart")
    folders.require_includes_to_match([baseline, new], options)
    if options.prune and baseline.files and not new.files:  # the filters may pick only baselines that are to go
        unfiltered = listing.list_folder(new_name, raw=bool(options.raw))
        listing.require_images(new._replace(files=unfiltered.files))
    else:
        folders.require_images(new, options)
    baseline, new = unreadable.for_a_verdict([baseline, new], options.suffix)
    return baseline, new


def _is_gone(job: Job) -> bool:
    """Whether it is a baseline that NEW lacks."""
    return job.early_result is not None and job.early_result.status == "unpaired" and job.early_result.b is None


def _has_link(job: Job) -> bool:
    return any(os.path.realpath(file.path) != os.path.normpath(file.path) for file in job.files)


def _is_taken(path: str) -> bool:
    """Whether something has this name, or stands where one of its folders would."""
    return os.path.lexists(path) or not os.path.isdir(nearest_folder(path))


def _with_real_folder(path: str) -> str:
    """Resolve the links in a path's folder, but not one that the path itself is."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _filtered_out_partners(baseline: Folder, new: Folder, suffixes: Sequence[str]) -> dict[str, str]:
    """Return the baselines that would pair with a screenshot that the filters leave out, each with its name."""
    left_out = (name for name in new.unfiltered if name not in new.files and name not in baseline.unfiltered)
    by_stem = {pairing.pairing_stem(name, suffixes): new.input(name).name for name in left_out}
    stems = ((name, pairing.pairing_stem(name, suffixes)) for name in (baseline.files if by_stem else ()))
    return {name: by_stem[stem] for name, stem in stems if stem in by_stem}


def _reason_to_keep(
    job: Job, output: Output, new: Folder, masks: OutputGuard, partners: Mapping[str, str]
) -> str | None:
    """Why a baseline without a partner must stay, even under --prune. `partners` are those that were filtered out."""
    [file] = job.files
    if job.title in partners:
        return f"whose screenshot {partners[job.title]} is only filtered out"
    if masks.input_at(file.path):
        return "which is a mask"
    if output.path != os.path.normpath(file.path):
        return "which lies behind a link to a folder"
    if file.member is None and _is_taken(new.input(job.title).path):
        return f"as {new.name} has something in its place that is no image"
    return None


def _reason_to_refuse(job: Job, output: Output, new: Folder) -> str | None:
    """Why a file of NEW cannot become the baseline."""
    extensions = {split_extension(file.name)[1].lower() for file in job.files if file.member is None}
    if len(extensions) > 1:
        return (
            f"{job.names[1]}: has another extension than {output.name}; remove that baseline to accept the new format"
        )
    if _is_within(output.path, new.path):
        return f"{output.name}: a link leads from here into {new.name}; remove it"
    if not output.replace and job.files[0].member is None and _is_taken(output.path):
        return f"{output.name}: another file or folder is in the way; remove it to accept {job.names[0]}"
    return None


def _with_target(job: Job, baseline: Folder, new: Folder, masks: OutputGuard, partners: Mapping[str, str]) -> Job:
    """The job with the baseline that it may write or remove; or with the reason why it may not."""
    if job.early_result and job.early_result.status == "error":
        return job
    name, path, _ = baseline.input(job.title)
    # A baseline that is a link is replaced itself: what it leads to may serve other baselines too.
    output = Output(name, _with_real_folder(path), replace=job.early_result is None)
    if _is_gone(job):
        if reason := _reason_to_keep(job, output, new, masks, partners):
            return job._replace(early_result=_kept(job, reason))
    elif reason := _reason_to_refuse(job, output, new):
        return job._replace(early_result=job.result("error", reason))
    return job._replace(output=output)


def _kept(job: Job, reason: str) -> Result:
    return job.result("skipped", f"kept {job.names[0]}, {reason}")


def _in_turns(jobs: Sequence[Job]) -> tuple[list[Job], list[Job], list[Job]]:
    """Plain files; then links, which may lead to a baseline that was just replaced; then the baselines that may go."""
    plain, linked, gone = list[Job](), list[Job](), list[Job]()
    for job in jobs:
        turn = gone if _is_gone(job) else linked if _has_link(job) else plain
        turn.append(job)
    return plain, linked, gone


def _would_write(batch: Batch, job: Job) -> bool:
    if job.early_result:  # it has no baseline yet
        return True
    outcome = attempt(verdicts.compare, batch, job._replace(output=None))
    return isinstance(outcome, Result) and outcome.status not in ("equal", "error")


def _require_one_screenshot_each(batch: Batch, jobs: Sequence[Job]) -> None:
    """Refuse screenshots that differ and, through a link to a folder, would replace one and the same baseline."""
    by_target: dict[str, list[Job]] = {}
    for job in jobs:
        if job.output and not _is_gone(job):
            by_target.setdefault(job.output.path, []).append(job)
    for first, second in chain.from_iterable(combinations(sharing, 2) for sharing in by_target.values()):
        one, other = first.files[-1], second.files[-1]
        with suppress(OSError), open(one.path, "rb") as file:  # what cannot be read gets an error of its own
            if not same_content(file, other.path) and (_would_write(batch, first) or _would_write(batch, second)):
                assert first.output and second.output
                raise WriteError(
                    f"{one.name} and {other.name} differ, but {first.output.name} and {second.output.name} are one "
                    "file; replace the link with a copy, or accept one of them with --include"
                )


def _state(file: InputFile) -> tuple[int, int, int] | None:
    """What changes when a file is rewritten."""
    try:
        status = os.stat(file.path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _require_one_file(file: InputFile) -> None:
    if file.member is not None or has_sidecar(file.path):
        what = "is one tensor of a container" if file.member is not None else "has a sidecar that says more of it"
        raise WriteError(f"{file.name}: {what}, and accept handles only whole single files; do this one by hand")


def _done(batch: Batch, job: Job, action: str, **details: object) -> Result:
    assert job.output
    if batch.options.dry_run:
        return job.result("skipped", f"would be {action}", output=job.output.name, **details)
    return job.result("ok", action, output=job.output.name, **details)


def _copy_unless_equal(batch: Batch, job: Job) -> Result:
    assert job.output
    new, verdict = job.files[-1], None
    judged = _state(new)
    if not job.early_result:
        result = verdicts.compare(batch, job._replace(output=None))
        assert isinstance(result, Result)
        if result.status == "equal":
            return result
        verdict = result.verdict
    for file in job.files:
        _require_one_file(file)
    verdicts.require_decodable(batch, job, new)  # options such as --page keep a verdict from reading it all
    if not batch.options.dry_run:
        with publishing(job.output, sync=True) as copy, open(new.path, "rb") as original:
            shutil.copyfileobj(original, copy)
            if _state(new) != judged:
                raise ReadError(f"{new.name}: changed while it was read; run this again once it is complete")
    return _done(batch, job, "added" if job.early_result else "replaced", verdict=verdict)


def _remove(batch: Batch, job: Job) -> Result:
    assert job.output
    _require_one_file(job.files[0])
    if not batch.options.dry_run:
        try:
            os.remove(job.output.path)
        except OSError as error:
            raise WriteError(f"{job.output.name}: cannot be removed: {error.strerror}") from None
    return _done(batch, job, "removed")


def _copy_all(batch: Batch, jobs: Sequence[Job], workers: Workers) -> Generator[Result, None, None]:
    due = [job for job in jobs if job.output]
    with closing(workers.map(_copy_unless_equal, batch, due, warm_up=verdicts.check)) as outcomes:
        for job in jobs:
            yield job.early_result if job.early_result and not job.output else next(outcomes)


def _leads_through(path: str) -> Iterator[str]:
    """Yield the real place of a file, and of each further link and the file that it leads to."""
    seen = set()
    while (path := _with_real_folder(path)) not in seen:
        seen.add(path)
        yield path
        if os.path.islink(path):
            path = os.path.join(os.path.dirname(path), os.readlink(path))


def _still_needed(files: Sequence[InputFile], gone: Sequence[Job]) -> dict[str, str]:
    """Return the paths that the files which stay lead through, each with the name of one such file."""
    going = {job.files[0].path for job in gone}
    return {place: file.name for file in files if file.path not in going for place in _leads_through(file.path)}


class AcceptRun(Run):
    """Copies each new image that fails its verdict over its baseline, and under --prune removes unused baselines."""

    reports_actions = True
    rules_must_match = False

    _every_file: Sequence[InputFile]  # all that the two folders hold, whatever the filters

    def make_plan(self) -> Plan:
        baseline, new = _folders(self.arguments, self.given_options)
        options = with_files(self.given_options, self)
        found = in_order(paired([baseline, new], options) + faults_of(baseline, is_a=True) + faults_of(new, is_a=False))
        gathered = Gathered(found, many=True, folders=[baseline, new])
        batch, gathered = self.start_batch(options, gathered)
        masks = OutputGuard(lambda: gathered.named)
        partners = _filtered_out_partners(baseline, new, options.suffix) if options.prune else {}
        targeted = [_with_target(job, baseline, new, masks, partners) for job in gathered.jobs]
        _require_one_screenshot_each(batch, targeted)
        self._every_file = [*baseline.unfiltered.values(), *new.unfiltered.values()]
        return Plan(batch, list(chain(*_in_turns(targeted))), True, gathered.passed_over)

    def results(self) -> Generator[Result, None, None]:
        batch, had_error = self.plan.batch, False
        plain, linked, gone = _in_turns(self.plan.jobs)
        for jobs in filter(None, (plain, linked)):
            with closing(_copy_all(batch, jobs, self.workers)) as results:
                for result in results:
                    had_error |= result.status in ("error", "mismatch")
                    yield result

        links_to = _still_needed(self._every_file, gone) if gone and batch.options.prune else {}
        for job in gone:
            assert job.output
            if not batch.options.prune:
                result = _kept(job, "which is no longer made; --prune removes it")
            elif had_error:
                result = _kept(job, "as nothing is removed after an error")
            elif link := links_to.get(job.output.path):
                result = _kept(job, f"as {link} is a link to it")
            else:
                result = attempt(_remove, batch, job)
                had_error = result.status == "error"
            yield result
