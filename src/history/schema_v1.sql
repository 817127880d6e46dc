-- Version 1 of the history. A released version never changes: a later one is a further file.
--
-- Energy is in microjoules, durations in microseconds, and points in time in microseconds since
-- 1970. A slot is a quarter hour, counted from 1970. NULL is unknown. Only the views at the end are
-- for sites' own queries.

CREATE TABLE facts (
    cluster TEXT,
    first_poll INTEGER,
    last_poll INTEGER,
    -- Retention has removed, or is removing, what is older. It is the start of a day.
    kept_from INTEGER NOT NULL,
    -- No run is longer, so a search for a period's runs can begin this far before the period.
    longest_run INTEGER NOT NULL,
    -- It rises with each transaction that changes `totals`.
    revision INTEGER NOT NULL
) STRICT;
INSERT INTO facts VALUES (NULL, NULL, NULL, 0, 0, 0);

CREATE TABLE nodes (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL UNIQUE,
    -- The last entry that the node served.
    journal INTEGER,
    sequence INTEGER,
    -- The slot of its last entry, at which a hole would begin.
    last_slot INTEGER,
    -- The kind of span that Slurm's last poll has the node in, and since when.
    slurm_state INTEGER,
    slurm_state_since INTEGER
) STRICT;

CREATE TABLE journals (
    id INTEGER PRIMARY KEY,
    node INTEGER NOT NULL,
    last_sequence INTEGER NOT NULL,
    last_node_row INTEGER NOT NULL
) STRICT;

CREATE TABLE holes (
    node INTEGER NOT NULL,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    entries INTEGER NOT NULL
) STRICT;

-- The times for which a node's journal has rows, and in which Slurm had it as on or as down. Spans
-- of one node and kind never touch.
CREATE TABLE node_spans (
    node INTEGER NOT NULL,
    kind INTEGER NOT NULL,
    end INTEGER NOT NULL,
    start INTEGER NOT NULL,
    PRIMARY KEY (node, kind, end)
) STRICT, WITHOUT ROWID;

CREATE TABLE owners (
    id INTEGER PRIMARY KEY,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    partition TEXT NOT NULL,
    qos TEXT NOT NULL,
    UNIQUE (user, account, partition, qos)
) STRICT;

-- Each start of a job, as Slurm has it.
CREATE TABLE runs (
    start INTEGER NOT NULL,
    job_id INTEGER NOT NULL,
    -- Its end in state 1, and otherwise a time at which it was still running.
    last_seen INTEGER NOT NULL,
    -- 0: running at the last poll, 1: ended, 2: its end is unknown.
    state INTEGER NOT NULL,
    owner INTEGER NOT NULL,
    nodes INTEGER,
    node_list TEXT NOT NULL,
    cpus INTEGER,
    gpus INTEGER,
    array_id INTEGER,
    array_index INTEGER,
    het_id INTEGER,
    het_offset INTEGER,
    sluid TEXT,
    name TEXT,
    -- The state in which it ended, such as TIMEOUT.
    outcome TEXT,
    PRIMARY KEY (start, job_id)
) STRICT, WITHOUT ROWID;
CREATE INDEX runs_by_job ON runs (job_id);
CREATE INDEX runs_by_array ON runs (array_id) WHERE array_id IS NOT NULL;
CREATE INDEX runs_by_het_job ON runs (het_id) WHERE het_id IS NOT NULL;
CREATE INDEX runs_by_sluid ON runs (sluid) WHERE sluid IS NOT NULL;
CREATE INDEX runs_running ON runs (job_id) WHERE state = 0;

-- Each run on each node, as the node has it. `node_run.rs` describes the columns.
CREATE TABLE node_runs (
    id INTEGER PRIMARY KEY,
    node INTEGER NOT NULL,
    job_id INTEGER,
    sluid TEXT,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    first_slot INTEGER NOT NULL,
    last_slot INTEGER NOT NULL,
    has_ended INTEGER NOT NULL,
    is_cut_off INTEGER NOT NULL,
    run_start INTEGER,
    owner INTEGER NOT NULL,
    has_whole_node INTEGER NOT NULL,
    is_checked INTEGER NOT NULL,
    last_journal INTEGER,
    last_sequence INTEGER NOT NULL,
    topped_up_until INTEGER,
    package INTEGER,
    dram INTEGER,
    idle INTEGER NOT NULL,
    gpu INTEGER,
    platform INTEGER,
    cpu INTEGER,
    gpu_busy INTEGER,
    cpu_waste INTEGER,
    gpu_waste INTEGER,
    elapsed INTEGER NOT NULL,
    rapl_unmeasured INTEGER NOT NULL,
    gpu_unmeasured INTEGER NOT NULL,
    platform_unmeasured INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    unconfined INTEGER NOT NULL,
    cpus INTEGER NOT NULL,
    kilohertz INTEGER,
    is_dram_corrected INTEGER NOT NULL,
    gpus_held INTEGER,
    gpus_used INTEGER,
    gpu_memory_peak INTEGER,
    memory_peak INTEGER,
    memory_limit INTEGER
) STRICT;
CREATE INDEX node_runs_by_job ON node_runs (job_id, node);
CREATE INDEX node_runs_by_sluid ON node_runs (sluid, node) WHERE sluid IS NOT NULL;
CREATE INDEX node_runs_by_slot ON node_runs (first_slot);
CREATE INDEX node_runs_without_owner ON node_runs (job_id) WHERE owner = 0;

CREATE TABLE steps (
    node_run INTEGER NOT NULL,
    step TEXT NOT NULL,
    start INTEGER NOT NULL,
    elapsed INTEGER NOT NULL,
    unmeasured INTEGER NOT NULL,
    package INTEGER,
    dram INTEGER,
    gpu INTEGER,
    gpu_unmeasured INTEGER NOT NULL,
    cpu INTEGER,
    kilohertz INTEGER,
    PRIMARY KEY (node_run, step, start)
) STRICT, WITHOUT ROWID;

-- What each run used on each node in each slot. `amounts.rs` describes the columns.
CREATE TABLE run_usage (
    node_run INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    is_from_record INTEGER NOT NULL,
    rapl INTEGER NOT NULL,
    gpu INTEGER NOT NULL,
    rest_of_node INTEGER NOT NULL,
    rows_with_energy INTEGER NOT NULL,
    elapsed INTEGER NOT NULL,
    unmeasured INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    unconfined INTEGER NOT NULL,
    whole_node_measured INTEGER NOT NULL,
    from_record INTEGER NOT NULL,
    waste INTEGER NOT NULL,
    unconfined_waste INTEGER NOT NULL,
    waste_unknown INTEGER NOT NULL,
    PRIMARY KEY (node_run, slot, is_from_record)
) STRICT, WITHOUT ROWID;

-- Each node's RAPL and GPU energy in each slot. The check allows a megawatt. It keeps a node that
-- answers nonsense from overflowing sums that other nodes add to.
CREATE TABLE node_usage (
    slot INTEGER NOT NULL,
    node INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    system INTEGER NOT NULL,
    unallocated INTEGER NOT NULL,
    unidentified INTEGER NOT NULL,
    rest_of_node INTEGER NOT NULL,
    PRIMARY KEY (slot, node),
    CHECK (jobs + system + unallocated + unidentified + abs(rest_of_node) <= 1e15)
) STRICT, WITHOUT ROWID;

-- The sums over all nodes, for each slot (`slots` is 1) and for each day in UTC (96), so that a
-- report need not read the rows. `payer` is an owner's id, 0 for an unknown owner, or -1, -2 and -3
-- for system, unallocated and unidentified.
CREATE TABLE totals (
    slots INTEGER NOT NULL,
    slot INTEGER NOT NULL,
    payer INTEGER NOT NULL,
    rapl INTEGER NOT NULL,
    gpu INTEGER NOT NULL,
    rest_of_node INTEGER NOT NULL,
    rows_with_energy INTEGER NOT NULL,
    elapsed INTEGER NOT NULL,
    unmeasured INTEGER NOT NULL,
    estimated INTEGER NOT NULL,
    unconfined INTEGER NOT NULL,
    whole_node_measured INTEGER NOT NULL,
    from_record INTEGER NOT NULL,
    waste INTEGER NOT NULL,
    unconfined_waste INTEGER NOT NULL,
    waste_unknown INTEGER NOT NULL,
    PRIMARY KEY (slots, slot, payer)
) STRICT, WITHOUT ROWID;

-- For each day's first slot: when its totals last changed, and a bit for each meter that they have.
CREATE TABLE days (
    slot INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    meters INTEGER NOT NULL
) STRICT;

-- What sacct has yet to be asked: jobs with a run that lacks its owner or its end, and the times in
-- which Slurm was not polled.
CREATE TABLE jobs_to_ask (
    job_id INTEGER PRIMARY KEY,
    start INTEGER NOT NULL,
    end INTEGER NOT NULL,
    due INTEGER NOT NULL,
    answers INTEGER NOT NULL
) STRICT;
CREATE INDEX jobs_to_ask_by_due ON jobs_to_ask (due);

CREATE TABLE times_to_ask (
    start INTEGER PRIMARY KEY,
    end INTEGER NOT NULL
) STRICT;

-- From the slot `start` until before the slot `end`. `statement` is JSON, and `jobs` is a gzipped
-- line of JSON for each job. `closing.rs` describes both.
CREATE TABLE closed_periods (
    start INTEGER PRIMARY KEY,
    end INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    statement TEXT NOT NULL,
    jobs BLOB NOT NULL
) STRICT;

CREATE VIEW energy_by_slot AS
SELECT
    slot * 900 AS start_time,
    CASE min(payer, 0) WHEN 0 THEN 'jobs' WHEN -1 THEN 'system' WHEN -2 THEN 'unallocated' ELSE 'unidentified' END AS consumer,
    user, account, partition, qos,
    iif(rows_with_energy > 0, (rapl + gpu) / 1e6, NULL) AS energy_joules,
    iif(rows_with_energy > 0, gpu / 1e6, NULL) AS gpu_joules,
    iif(rows_with_energy > 0, (rapl + gpu + rest_of_node) / 1e6, NULL) AS whole_node_joules,
    unmeasured / 1e6 AS unmeasured_seconds
FROM totals LEFT JOIN owners ON owners.id = payer
WHERE slots = 1 AND (rows_with_energy > 0 OR elapsed > 0);

CREATE VIEW energy_by_run AS
SELECT
    job_id, run_start / 1e6 AS run_start_time, nodes.name AS node,
    user, account, partition, qos,
    start / 1e6 AS start_time, iif(has_ended, end / 1e6, NULL) AS end_time,
    elapsed / 1e6 AS elapsed_seconds, cpus, cpu / 1e6 AS cpu_seconds,
    iif(coalesce(package, dram, gpu) IS NULL, NULL, (ifnull(package, 0) + ifnull(dram, 0) + ifnull(gpu, 0)) / 1e6) AS energy_joules,
    gpu / 1e6 AS gpu_joules, platform / 1e6 AS whole_node_joules,
    max(rapl_unmeasured, gpu_unmeasured) / 1e6 AS unmeasured_seconds, is_cut_off AS cut_off
FROM node_runs JOIN nodes ON nodes.id = node LEFT JOIN owners ON owners.id = owner;

CREATE VIEW energy_by_node AS
SELECT
    slot * 900 AS start_time, nodes.name AS node,
    jobs / 1e6 AS jobs_joules, system / 1e6 AS system_joules,
    unallocated / 1e6 AS unallocated_joules, unidentified / 1e6 AS unidentified_joules
FROM node_usage JOIN nodes ON nodes.id = node;

CREATE VIEW journal_holes AS
SELECT nodes.name AS node, start / 1e6 AS start_time, end / 1e6 AS end_time, entries
FROM holes JOIN nodes ON nodes.id = node;
