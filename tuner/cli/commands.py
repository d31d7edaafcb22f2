"""Every command and its options, in the order of the help. A command's own module is imported only when it runs."""

from tuner.cli.options import DEVICES, OUTCOMES, SAMPLERS, SHOWN_TRIALS, Command, duration, share
from tuner.search.defaults import DEFAULT_TOTAL_S
from tuner.variants.spec.family import ACCURACIES

tune = Command("tune", "record a command, tune where its time goes, and publish the winners")
tune.note = "Ctrl-C ends a long command, and what it has done so far is tuned."
tune.examples = ["-- python train.py", "--budget 20m -- python train.py --epochs 1"]
about = f"the most time for all of the tuning, after the command has ended; default: {DEFAULT_TOTAL_S / 60:.0f}m"
tune.option("--budget", "5m", about, type=duration, default=DEFAULT_TOTAL_S)
tune.repeated("--op", "FILE.py", "also tune this op of your own; repeat it for more")
about = "a Triton kernel's argument whose contents do not matter afterwards; repeat it for more"
tune.repeated("--scratch", "[KERNEL.]ARGUMENT", about)
tune.cluster()
tune.program()

# It has no --json, because all of the output is the command's.
run = Command("run", "run a command with the table in use in each of its Python processes", json=False, store=False)
run.examples = [
    "-- python train.py",
    "--record shapes.csv -- python train.py --epochs 1",
    "--table http://127.0.0.1:8642 --record http://127.0.0.1:8642 -- python serve.py",
]
run.store()
about_table = "a table's path or URL, a store's folder or a daemon's URL; default: the store"
run.option("--table", "SOURCE", about_table)
run.repeated("--op", "FILE.py", "an op of your own that may have no row yet; repeat it for more")
run.option("--record", "FILE", "save the workload to this CSV file, or to a daemon's URL")
run.program()

compare = Command("compare", "time a command with and without the table, and give the speed-up", store=False)
compare.note = "The command runs twice for each of --runs, with no input, and its output is not shown."
compare.examples = ["-- python train.py --epochs 1", "--runs 10 --json -- python train.py"]
compare.store()
compare.option("--table", "SOURCE", about_table)
compare.whole("--runs", 2, 1000, "how many runs with the table, and as many without; default: 5", default=5)
compare.program()

search = Command("search", "tune shapes and publish the winners")
search.examples = [
    "--shape 8x2048",
    "--op solve_triangular --dtype float64 --shape 4096x32x8",
    "--shape 1..4096x32",
    "--shapes workload.csv --budget 5m",
]
search.work()
search.choice("--device", DEVICES, "default: auto, every GPU or else the CPU", "auto")
search.threads()
search.choice("--sampler", SAMPLERS, "default: gp, a Gaussian process", "gp")
search.seed("for the sampler")
search.cluster()
search.flag("--no-publish", "keep the trials and leave the table alone")

show = Command("show", "list the published winners")
show.examples = ["", "--op cholesky_solve --dtype float64"]
show.path("table", "a table's file; default: the store's", nargs="?")
show.filters()

releases = Command("releases", "list the releases, and the variants that rollbacks hold back")

diff = Command("diff", "show what differs between two tables", module="releases")
diff.examples = ["3 4", "other.parquet --exit-code"]
diff.option("before", "A", "a release's number, or a table's file")
diff.option("after", "B", "the same; default: the current table", nargs="?")
diff.flag("--exit-code", "exit with 1 if a row differs")

about = "release an earlier table again, and hold back the variants that this removes"
rollback = Command("rollback", about, module="releases")
rollback.examples = ["", "3", "--lift"]
rollback.whole("number", 0, 10**9, "a release, or 0 for an empty table; default: one step back", nargs="?")
rollback.flag("--lift", "keep the table, and let searches publish anything again")
rollback.exclusive = ["number", "--lift"]

export = Command("export", "write a table, or some of its rows, to a file or a C library", module="releases")
export.examples = ["dispatch.parquet", "rows.csv --device H100 --dtype float64", "--library tuned"]
export.path("file", "a program can load .parquet; .csv and .json are for reading", nargs="?")
export.whole("--release", 0, 10**9, "default: the current one")
export.path("--library", "write libtuned.so and tuned.h to this folder, for C and C++ programs", "DIR")
export.choice("--accuracy", ACCURACIES, "with relaxed, a library has rows of that accuracy too; default: strict")
export.filters()
export.exclusive = ["file", "--library"]

merge = Command("merge", "add the rows of tables made on other machines", module="releases")
merge.examples = ["h100.parquet b200.parquet"]
merge.path("files", "a table holds code, so merge only those that you trust", nargs="+")
merge.flag("--latest", "take a later row even if it is torch, or is slower")

about = "check and time the table's kernels on this machine, and exit with 1 unless all are right and fast"
verify = Command("verify", about)
verify.examples = ["", "staging/dispatch.parquet --op cholesky"]
about = "a table's file or URL, a store's folder, or a release's number; default: the current table"
verify.option("table", "TABLE", f"{about}. A table holds code, and this runs it", nargs="?")
verify.filters()
verify.threads("threads on the CPU; default: torch's, and each row's own")

trials = Command("trials", "list trials, with the cause of each failure")
trials.examples = ["--failed", "--shape 8x2048 --dtype float32 --export space.parquet", "--export sqlite:///studies.db"]
trials.filters()
trials.threads("only trials with this many CPU threads")
trials.choice("--accuracy", ACCURACIES, "only this accuracy")
trials.option("--variant", "TEXT", "only ids that contain this, such as packed or tile=64")
trials.choice("--outcome", OUTCOMES, "only this outcome")
trials.flag("--failed", "only outcomes other than ok")
trials.whole("--last", 1, 10**9, f"the latest N; a table shows {SHOWN_TRIALS} by default")
about = "write a space for tuner replay (.parquet, .csv, .tsv or .json), or Optuna studies (sqlite:///FILE)"
trials.option("--export", "FILE", about)

variants = Command("variants", "list the legal variants, and why the others are not", store=False)
variants.examples = ["--shape 8x2048 --target sm_90", "--op tridiagonal --dtype float64"]
variants.one_op("the shape at which they must be legal; default: a small one")
variants.option("--target", None, "cpu, sm_80, sm_90, sm_100, …; default: this machine's device")
variants.option("--family", "NAME", "only this family")

source = Command("source", "print a variant's instantiation, or what it compiles to", module="variants", store=False)
source.examples = ["cholesky/warp/matrices=4,rank=4 --ptx --target sm_90"]
source.option("variant", "VARIANT", "an id from tuner variants or tuner show")
source.one_op("the shape for which the use of shared memory is reported")
source.option("--target", None, "cpu, sm_80, sm_90, sm_100, …; default: one that it is legal on")
source.flag("--ptx", "print PTX, with each kernel's registers, spills and shared memory")
source.flag("--sass", "print SASS, with the same figures")
source.exclusive = ["--ptx", "--sass"]

check = Command("check", "put a sample of variants through the accuracy gate", store=False)
check.examples = ["--device emulator --sample 4", "--op tridiagonal --dtype float64 --device cpu"]
check.one_op("a shape to check at; repeat it for more; default: a few small ones")
about = "the emulator runs CUDA kernels on the CPU; default: auto, a GPU if there is one"
check.choice("--device", (*DEVICES, "emulator"), about, "auto")
check.repeated("--variant", "ID", "check this one, not a sample; repeat it for more")
check.option("--family", "NAME", "sample only this family")
check.whole("--sample", 1, 10**6, "how many variants; default: 8", default=8)
check.choice("--accuracy", ACCURACIES, "default: the one that each variant is meant for")
check.seed("for choosing the sample")
check.option("--target", None, "only compile Triton's configs for this GPU, such as sm_90, and see whether they fit")
for command in (variants, source, check):  # a program's Triton kernel is read from its row
    command.store()

bench = Command("bench", "time the published winner beside torch and other variants", module="comparing")
bench.examples = ["--shape 8x2048", "--op solve_triangular --dtype float64 --shape 4096x32x8"]
bench.comparison("the shape to time; repeat it for more")

profile = Command("profile", "show where a call's time goes, and write a Chrome trace", module="comparing")
profile.examples = ["--shape 8x2048 --trace trace.json"]
profile.comparison("the one shape to profile")
profile.whole("--calls", 1, 100, "calls of each kernel; default: 5", default=5)
profile.path("--trace", "default: trace.json in the store")
profile.flag("--ranges-only", "only make the calls, in NVTX ranges, for Nsight")

replay = Command("replay", "score a sampler on a recorded space of variants and times", store=False)
replay.examples = ["space.parquet --sampler tpe --trials 50"]
replay.path("space", "what tuner trials --export wrote, Kernel Tuner's cache file, or T4 results", "SPACE")
replay.whole("--trials", 1, 10**6, "for each run; default: 100", default=100)
replay.whole("--seeds", 1, 10_000, "how many runs; default: 20", default=20)
replay.seed("the first run's seed")
replay.choice("--sampler", SAMPLERS, "default: gp, a Gaussian process", "gp")
replay.path("--prior", "another space, of which each run is told 100 random rows", "OTHER")
replay.option("--noise", "0.03", "relative noise on the times that the sampler sees", type=share, default=0.0)

nightly = Command("nightly", "tune once within a budget, for cron or CI", module="search")
nightly.note = """Exit status: 0 if the table improved, 3 if not, 1 on a failure, 2 on bad input,
and 4 if the machine was too busy to decide a shape."""
nightly.examples = ["--config tuner.toml"]
nightly.config()

report = Command("report", "write the pages as one HTML file", module="serve")
report.examples = ["tuning.html"]
report.path("file", "default: report.html", nargs="?", default="report.html")

serve = Command("serve", "run the daemon, which runs jobs and the schedule, and serves the table and the pages")
serve.examples = ["--config tuner.toml --port 8642"]
serve.config()
serve.whole("--port", 0, 65535, "default: 8642; 0 picks a free port", "P", default=8642)
serve.option("--host", None, "the address to listen on; any but loopback, the default, needs TLS", default="127.0.0.1")
serve.path("--tls-cert", "the certificate for TLS")
serve.path("--tls-key", "the certificate's private key")

submit = Command("submit", "queue a search on a daemon", module="serve", store=False)
submit.examples = ["--shape 8x2048 --budget 5m --wait"]
submit.work()
submit.choice("--device", DEVICES, "default: the daemon's")
submit.flag("--wait", "wait for the job to end, and exit 1 unless it succeeds")

jobs = Command("jobs", "list a daemon's jobs, show one, or cancel it", module="serve", store=False)
jobs.examples = ["", "12 --cancel"]
jobs.whole("id", 1, 10**18, "show only this job", "ID", nargs="?")
jobs.flag("--cancel", "cancel that job")
for client in (submit, jobs):
    client.store()
    client.option("--url", None, "default: $TUNER_URL, or else the store's daemon; the token is $TUNER_TOKEN")

doctor = Command("doctor", "say what this machine lacks, and how to get it")

COMMANDS = {each.name: each for each in list(globals().values()) if isinstance(each, Command)}
