-- Which job regressed?
--
-- Compares each job's newest capture with the median of its earlier ones: the latest 5 to 30 that have the same
-- device name and world size. A capture with a partial trace is neither judged nor counted. A job is listed if its
-- step is slower by more than both 2% and 3 spreads, a spread being 1.4826 median absolute deviations.
--
-- The op and the kernel are those whose time per step grew most over their own medians. An op's time is its self
-- time on the host plus that on the device. Where a straggler's cost grew by over half of the slowdown, its rank is
-- named in their place, since the ops that grew are then those that wait for it.
--
-- A server's steps are compared with those of the same phase and size class, and it is also listed if one phase alone
-- is slower, by `phase_change`. Its op and its kernel are those of the steps that lost most time, which `phase` and
-- `size_class` name.
-- param job TEXT = NULL -- Only this job.
-- param since TIMESTAMPTZ = NULL -- Only captures that began since: a date, a time, or an age such as 7d.
-- param min_change DOUBLE = 0.02 -- The least slowdown, as a fraction of the median.
-- param min_spreads DOUBLE = 3 -- The least slowdown, in spreads.
-- param min_history BIGINT = 5 -- The fewest earlier captures that a job needs.
-- param max_history BIGINT = 30 -- The most earlier captures that count.
-- empty without judged: No job has a history yet. It takes 5 earlier, comparable captures (`min_history`).
-- empty without recent: No job with a history has a capture since then (`since`).
-- empty: No job with a history regressed.
-- with history
-- stepwise
WITH judged AS (
    SELECT v.job, v.run, v.capture_id, v.started_at, v.line, v.step_ns, v.history, v.median_ns, v.spread_ns, v.change,
           v.regressed, v.previous_run, v.slower_phase, v.phase_change
    FROM capture_verdicts v
    WHERE v.is_latest AND v.regressed IS NOT NULL
),
recent AS (
    SELECT j.* FROM judged j CROSS JOIN params p WHERE p.since IS NULL OR j.started_at >= p.since
),
flagged AS (
    SELECT * FROM recent WHERE regressed
),
-- Age 0 is the newest capture, and the rest is its history.
compared AS (
    SELECT b.job, b.capture_id, b.line - f.line AS age, b.phase_key, b.size_key, b.step_count, b.step_ns,
           f.history AS oldest, f.slower_phase
    FROM comparable_batches b JOIN flagged f ON b.job = f.job
),
batch_moves AS (
    SELECT job, phase_key, size_key, sum(CASE WHEN age > 0 THEN 1 ELSE 0 END) AS history,
           max(CASE WHEN age = 0 THEN step_count END)
               * (max(CASE WHEN age = 0 THEN step_ns END) - median(CASE WHEN age > 0 THEN step_ns END)) AS moved_ns
    FROM compared
    WHERE age >= 0 AND age <= oldest AND (slower_phase IS NULL OR slower_phase = phase_key)
    GROUP BY job, phase_key, size_key
),
batch_places AS (
    SELECT *, row_number() OVER (PARTITION BY job ORDER BY -moved_ns, phase_key, size_key) AS place
    FROM batch_moves
    WHERE moved_ns IS NOT NULL
),
blamed AS (
    SELECT job, phase_key, size_key, history FROM batch_places WHERE place = 1
),
-- `weight` makes a sum of a time in `work`, where a server's are sums already.
members AS (
    SELECT t.trace_id, c.job, c.age, c.phase_key, c.size_key, c.step_count, b.history,
           CASE WHEN c.phase_key = '' THEN t.complete_steps ELSE 1 END AS weight
    FROM compared c
    JOIN blamed b ON c.job = b.job AND c.phase_key = b.phase_key AND c.size_key = b.size_key
    JOIN traces t ON c.capture_id = t.capture_id AND c.job = t.job
    WHERE c.age >= 0 AND c.age <= c.oldest
),
times AS (
    WITH work AS (
        SELECT trace_id, '' AS phase_key, CAST(0 AS BIGINT) AS size_key, 'op' AS work_kind, name,
               coalesce(display_name, name) AS display_name, self_host_per_step_ns + self_device_per_step_ns AS work_ns
        FROM op_stats
        WHERE kind <> 'step'
        UNION ALL
        SELECT trace_id, '' AS phase_key, CAST(0 AS BIGINT) AS size_key, 'kernel' AS work_kind, short_name AS name,
               short_name AS display_name, per_step_ns AS work_ns
        FROM kernel_stats
        UNION ALL
        SELECT trace_id, phase AS phase_key, coalesce(size_class, 0) AS size_key, 'op' AS work_kind, name,
               coalesce(display_name, name) AS display_name, self_host_ns + self_device_ns AS work_ns
        FROM batch_ops
        UNION ALL
        SELECT trace_id, phase AS phase_key, coalesce(size_class, 0) AS size_key, 'kernel' AS work_kind, short_name AS name,
               short_name AS display_name, total_ns AS work_ns
        FROM batch_kernels
        UNION ALL
        SELECT trace_id, coalesce(phase, '') AS phase_key, coalesce(size_class, 0) AS size_key, 'graph' AS work_kind,
               op_name AS name, op_name AS display_name,
               CASE WHEN phase IS NULL THEN per_step_ns ELSE complete_ns END AS work_ns
        FROM graph_ops
        WHERE op_name IS NOT NULL
    )
    SELECT m.job, m.age, w.work_kind, w.name, max(m.history) AS history, max(w.display_name) AS display_name,
           sum(CAST(w.work_ns AS DOUBLE) * m.weight) / max(m.step_count) AS time_ns
    FROM work w JOIN members m ON w.trace_id = m.trace_id AND w.phase_key = m.phase_key AND w.size_key = m.size_key
    GROUP BY m.job, m.age, w.work_kind, w.name
),
-- What most earlier captures lack has a median of 0, unless it is in a graph, whose recording they may have lacked.
moves AS (
    SELECT job, work_kind <> 'kernel' AS is_op, name, max(CASE WHEN age = 0 THEN display_name END) AS display_name,
           floor(max(CASE WHEN age = 0 THEN time_ns ELSE 0.0 END) - CASE
               WHEN 2 * sum(CASE WHEN age > 0 THEN 1 ELSE 0 END) > max(history)
               THEN median(CASE WHEN age > 0 THEN time_ns END) WHEN max(work_kind) <> 'graph' THEN 0.0 END + 0.5) AS moved_ns
    FROM times
    GROUP BY job, work_kind, name
),
places AS (
    SELECT job, is_op, name, display_name, CAST(moved_ns AS BIGINT) AS change_ns,
           row_number() OVER (PARTITION BY job, is_op ORDER BY -moved_ns, name) AS place
    FROM moves
    WHERE moved_ns > 0
),
delays AS (
    SELECT m.job, m.age, m.history, r.rank, r.cause, r.gain_ns,
           row_number() OVER (PARTITION BY m.job, m.age ORDER BY -r.gain_ns, r.trace_id) AS seat
    FROM rank_stats r JOIN members m ON r.trace_id = m.trace_id
    WHERE r.gain_ns IS NOT NULL
),
usual_delays AS (
    SELECT job, CASE WHEN 2 * sum(CASE WHEN age > 0 THEN 1 ELSE 0 END) > max(history)
                     THEN median(CASE WHEN age > 0 THEN CAST(gain_ns AS DOUBLE) END) ELSE 0.0 END AS usual_ns
    FROM delays
    WHERE seat = 1
    GROUP BY job
),
new_straggler AS (
    SELECT d.job, d.rank AS straggler_rank, d.gain_ns AS straggler_gain_ns, d.cause AS straggler_cause
    FROM delays d JOIN usual_delays u ON d.job = u.job JOIN flagged f ON d.job = f.job
    WHERE d.age = 0 AND d.seat = 1 AND 2 * (d.gain_ns - u.usual_ns) > f.step_ns - f.median_ns
),
top_op AS (
    SELECT job, display_name AS op_name, change_ns AS op_change_ns FROM places WHERE place = 1 AND is_op
),
top_kernel AS (
    SELECT job, name AS kernel_name, change_ns AS kernel_change_ns FROM places WHERE place = 1 AND NOT is_op
)
SELECT f.job, f.change,
       CAST(floor(f.step_ns) AS BIGINT) AS step_ns,
       CAST(floor(f.median_ns) AS BIGINT) AS median_ns,
       CAST(floor(f.spread_ns) AS BIGINT) AS spread_ns,
       CASE WHEN s.straggler_gain_ns IS NULL THEN o.op_name END AS op_name,
       CASE WHEN s.straggler_gain_ns IS NULL THEN o.op_change_ns END AS op_change_ns,
       CASE WHEN s.straggler_gain_ns IS NULL THEN k.kernel_name END AS kernel_name,
       CASE WHEN s.straggler_gain_ns IS NULL THEN k.kernel_change_ns END AS kernel_change_ns,
       f.history, f.run, f.previous_run, f.started_at, f.capture_id,
       nullif(b.phase_key, '') AS phase, nullif(b.size_key, 0) AS size_class, f.phase_change,
       s.straggler_rank, s.straggler_gain_ns, s.straggler_cause
FROM flagged f LEFT JOIN blamed b ON f.job = b.job
LEFT JOIN top_op o ON f.job = o.job LEFT JOIN top_kernel k ON f.job = k.job
LEFT JOIN new_straggler s ON f.job = s.job
ORDER BY change DESC, job;
