"""Reads one file of a verdict's job by itself: a file without a partner, or one that `accept` is about to copy."""

from imgops.batch.jobs import Batch, Job, open_context, pass_settings_for
from imgops.core.inputs import InputFile
from imgops.core.options import Options
from imgops.io.formats.shared.reading import UnlikePagesError

# A reader's refusal may advise any of these. None of them leaves samples unread, as --page and --select do.
_READING_OPTIONS = ("layout", "raw", "max_pixels", "palette_index", "no_orient", "no_geo", "ignore_metadata", "mixed")


def job_on_one_file(batch: Batch, job: Job, *operands: InputFile) -> Job:
    """Return a job on one of this job's files, given once or twice, with only the options needed to read it."""
    a_name = job.early_result.a if job.early_result else job.names[0]
    is_a = operands[0].name == a_name
    options = batch.options_for(job).for_operand(0 if is_a else 1)
    given_names = tuple(name for name in options.given if name in _READING_OPTIONS)
    reading_options = Options(given_names, **{name: getattr(options, name) for name in _READING_OPTIONS})
    return job._replace(operands=operands, options=reading_options)


def require_decodable(batch: Batch, job: Job, file: InputFile) -> None:
    """Decode every sample of one of the job's files, and raise if that fails.

    Pages that cannot be stacked are refused, as in a verdict, unless --page is given. Then each is decoded in turn.
    """
    whole = job_on_one_file(batch, job, file, file)
    try:
        _compare_with_itself(batch, whole)
    except UnlikePagesError as error:
        if batch.options.page is None:
            raise
        options = batch.options_for(whole)._replace(select=batch.options.select)  # it names a FITS file's part
        for page in range(error.page_count):
            _compare_with_itself(batch, whole._replace(options=options._replace(page=page)))


def _compare_with_itself(batch: Batch, job: Job) -> None:
    """Run the verdict of a job whose two operands are one file, which decodes all of that file."""
    from imgops.comparison.verdict import compare_operands

    with open_context(batch, job) as context:
        compare_operands(context, pass_settings_for(batch, context))
