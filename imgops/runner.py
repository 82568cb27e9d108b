"""A whole command, for the command line and for `imgops.run`: plan, execute, and write the reports."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing

from imgops.batch.execute import Execution, Progress
from imgops.batch.plan import Plan, make_plan
from imgops.files.publish import publishing
from imgops.spec.options import Options
from imgops.spec.result import Result
from imgops.spec.verdict import Verdict


class Run(ExitStack):
    """Planned on entering; carried out by going through `results()`."""

    def __init__(self, verb: str, operands: Sequence[str], options: Options) -> None:
        super().__init__()
        self._operands, self._options = operands, options
        with ExitStack() as resources:
            self.plan: Plan = make_plan(verb, operands, options, resources)
            self.enter_context(resources.pop_all())

    def results(self, fork: bool = False, progress: Progress | None = None) -> Generator[Result, None, None]:
        execution = Execution(self.plan, self, fork, progress)
        reporting = self.plan.reports and "dry_run" not in self._options
        kept = []
        with closing(execution.results()) as results:
            for result in results:
                if reporting:
                    kept.append(result)
                yield result
        if reporting:
            self._write_reports(execution, kept)

    def _write_reports(self, execution: Execution, results: list[Result]) -> None:
        entries, reports = self.plan.entries, self.plan.reports
        titled = [(entry.title, result) for entry, result in zip(entries, results, strict=True)]
        if "junit" in reports:
            from imgops.report import junit

            with publishing(reports["junit"]) as file:
                file.write(junit.render(titled))
        if "report" in reports:
            from imgops.report import html

            failing = {
                index: (entry.job, Verdict(False) if result.verdict is None else result.verdict)
                for status in ("different", "unpaired")
                for index, (entry, result) in enumerate(zip(entries, results, strict=True))
                if entry.job and result.status == status
            }
            with closing(execution.previews(list(failing.values()), html.pixels_for(len(failing)))) as previews:
                page = html.render(self._operands, titled, html.within_budget(zip(failing, previews, strict=True)))
            with publishing(reports["report"]) as file:
                file.write(page)
