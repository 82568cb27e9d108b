"""The base class of a command that runs on files: it is planned as a list of jobs, which workers then carry out."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from imgops.batch.gather import GatheredJobs
from imgops.batch.jobs import Batch, Job
from imgops.batch.workers import ProgressCallback, Workers
from imgops.commands.command import Command
from imgops.core.cache import Cache
from imgops.core.options import Options
from imgops.core.results import Result
from imgops.io import formats
from imgops.io.listing import option_input_files
from imgops.io.publish import Output


class Plan(NamedTuple):
    """Every job of a command with its output. It is checked before anything is written."""

    batch: Batch
    jobs: list[Job]
    has_many_results: bool  # the operands could give several results, as a folder can, even if there is only one job
    non_image_count: int = 0  # how many files in the input folders are not images
    hint: str | None = None  # a warning of a likely mistake
    reports: Sequence[Output] = ()  # the files that --report names


class Run(ExitStack):
    """One invocation of a command. It is planned when it is made, and carried out by iterating over `results()`.

    It keeps temporary files and workers until it is closed.
    """

    unpaired_is_error = True  # a file without a partner is an error; otherwise it counts as a difference
    reports_actions = False  # each result's message says what was done to its file, such as "replaced"
    rules_must_match = True  # a rule of --rules that matches no file is refused

    def __init__(
        self,
        command: Command,
        arguments: Sequence[str],
        options: Options,
        fork: bool = False,
        progress: ProgressCallback | None = None,
    ) -> None:
        """Plan the command. `fork` lets workers be forked, which is safe only in a process that is imgops' own."""
        super().__init__()
        self.command = command
        self.arguments = arguments
        self.parsed_options = options  # these hold paths, where the options of the plan's batch hold input files
        self.workers = self.enter_context(closing(Workers(options, fork, progress)))
        try:
            self.plan = self.make_plan()
        except BaseException:
            self.close()
            raise

    def make_plan(self) -> Plan:
        """Find the input files and name the outputs, or raise if the command cannot be run."""
        raise NotImplementedError

    def results(self) -> Generator[Result, None, None]:
        """Run the plan, and yield one result for each of its jobs, in their order."""
        raise NotImplementedError

    def start_batch(self, options: Options, gathered: GatheredJobs) -> tuple[Batch, GatheredJobs]:
        """Open what all jobs share, so that an error in it is reported once, and connect to any cluster.

        Return the batch, and the jobs with the options that --rules gives them.
        """
        batch = Batch(self.command.load_operation, options, self.enter_context(closing(Cache(gathered.common_files))))
        if options.device and not options.scheduler:  # on a cluster it is the workers that have the device
            from imgops.pipeline.context import require_device

            require_device(options)

        gathered = gathered._replace(option_files=list(option_input_files(options)))
        if gathered.option_files:
            from imgops.pipeline.opening import open_option_images

            open_option_images(options, batch.cache)
        for file in gathered.common_files:  # only to raise any error now
            if options.raw:  # the header may depend on the file's position among the operands, so it is not read
                formats.detect_format(file, options.for_reading())
            else:
                formats.read_header(file, options.for_reading())

        if options.rules:
            from imgops.commands.rule_file import apply_rules

            gathered = apply_rules(options.rules, self.command, options, gathered, self, self.rules_must_match)
        self.workers.connect(gathered.jobs)
        return batch, gathered
