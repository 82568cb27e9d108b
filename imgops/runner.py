"""A whole command, for the command line and for `imgops.run`: plan, execute, and write the reports."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from imgops.batch.execute import execute
from imgops.batch.model import Previewed
from imgops.batch.plan import Plan, make_plan
from imgops.batch.workers import Progress, Workers
from imgops.files.publish import Output
from imgops.spec.options import Options
from imgops.spec.result import Result

if TYPE_CHECKING:
    from imgops.spec.preview import Preview


class Run(ExitStack):
    """Planned when it is made, and carried out by going through `results()`. It must be closed.

    `verb` is the one that `rules.check` gives, or "accept". `fork` is for a process that is imgops' own.
    """

    def __init__(
        self,
        verb: str,
        arguments: Sequence[str],
        options: Options,
        fork: bool = False,
        progress: Progress | None = None,
    ) -> None:
        super().__init__()
        self._verb, self._arguments, self._options = verb, arguments, options
        with ExitStack() as resources:
            self._workers = resources.enter_context(closing(Workers(options, fork, progress)))
            if verb == "accept":
                from imgops.batch import accept

                self.plan: Plan = accept.make_plan(arguments, options, self._workers, resources)
            else:
                self.plan = make_plan(verb, arguments, options, self._workers, resources)
            self.enter_context(resources.pop_all())

    def results(self) -> Generator[Result, None, None]:
        """One for each of the plan's jobs, in their order."""
        if self._verb == "accept":
            from imgops.batch import accept

            return accept.execute(self.plan, self._workers)
        if (self.plan.reports or self.plan.junit) and "dry_run" not in self._options:
            return self._results_and_reports()
        return self._results(self.plan, {})

    def _results(self, plan: Plan, previews: dict[int, Preview]) -> Generator[Result, None, None]:
        """The previews that come with the results are put into `previews`."""
        with closing(execute(plan, self._workers)) as outcomes:
            for index, outcome in enumerate(outcomes):
                if isinstance(outcome, Previewed):
                    outcome, previews[index] = outcome
                yield outcome

    def _results_and_reports(self) -> Generator[Result, None, None]:
        from imgops.batch import verdicts
        from imgops.report.cases import Case
        from imgops.report.kinds import ReportKind, early_room, kind_of_report
        from imgops.report.write import write_reports

        batch, jobs = self.plan.batch, self.plan.jobs
        reports: dict[Output, ReportKind] = {output: kind_of_report(output.name) for output in self.plan.reports}
        if self.plan.junit:
            reports[self.plan.junit] = "junit"
        plan = self.plan._replace(batch=batch._replace(preview_room=early_room(reports.values(), len(jobs))))
        cases: list[Case] = []
        previews: dict[int, Preview] = {}
        with closing(self._results(plan, previews)) as results:
            for index, (job, result) in enumerate(zip(jobs, results, strict=True)):
                cases.append(Case(job.title, result, batch.options_of(job), previews.get(index)))
                yield result

        def make_previews(indices: Sequence[int], room: int) -> Generator[Preview | Result, None, None]:
            failures = [jobs[index]._replace(known=cases[index].result) for index in indices]
            return self._workers.map(verdicts.illustrate, batch._replace(preview_room=room), failures, "report")

        write_reports(reports, self._arguments, self._options, cases, make_previews)
