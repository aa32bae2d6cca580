-- Which job regressed?
--
-- Compares each job's newest capture with the median of its earlier ones: the latest 5 to 30 that have the same
-- device name and world size. A capture with a partial trace is neither judged nor counted. A job is listed if its
-- step is slower by more than both 2% and 3 spreads, a spread being 1.4826 median absolute deviations.
--
-- The op and the kernel are those whose time per step grew most over their own medians. An op's time is its self
-- time on the host plus that on the device.
-- param job TEXT = NULL -- Only this job.
-- param since TIMESTAMPTZ = NULL -- Only captures that began since: a date, a time, or an age such as 7d.
-- param min_change DOUBLE = 0.02 -- The least slowdown, as a fraction of the median.
-- param min_spreads DOUBLE = 3 -- The least slowdown, in spreads.
-- param min_history BIGINT = 5 -- The fewest earlier captures that a job needs.
-- param max_history BIGINT = 30 -- The most earlier captures that count.
-- empty without judged: No job has a history yet. It takes 5 earlier, comparable captures (`min_history`).
-- empty: No job with a history regressed.
-- stepwise
WITH captures AS (
    SELECT t.job, t.capture_id, min(t.run) AS run, min(t.started_at) AS started_at,
           coalesce(min(t.device_name), '') AS device_name, coalesce(max(t.world_size), 1) AS world_size,
           max(CASE WHEN t.status = 'partial' THEN 1 ELSE 0 END) AS cut_short,
           sum(t.complete_steps) AS step_count, sum(t.step_sum_ns) AS step_sum_ns
    FROM traces t CROSS JOIN params p
    WHERE (t.step_sum_ns > 0 OR t.status = 'partial') AND (p.job IS NULL OR t.job = p.job)
    GROUP BY t.job, t.capture_id
),
dated AS (
    SELECT job, device_name, world_size, cut_short, started_at,
           row_number() OVER (PARTITION BY job ORDER BY started_at DESC, capture_id DESC) AS age
    FROM captures
),
newest AS (
    SELECT d.job, d.device_name, d.world_size
    FROM dated d CROSS JOIN params p
    WHERE d.age = 1 AND d.cut_short = 0 AND (p.since IS NULL OR d.started_at >= p.since)
),
-- Age 1 is the newest capture, and the rest is its history.
alike AS (
    SELECT c.job, c.capture_id, c.run, c.started_at, c.step_count,
           CAST(c.step_sum_ns AS DOUBLE) / c.step_count AS step_ns,
           row_number() OVER (PARTITION BY c.job ORDER BY c.started_at DESC, c.capture_id DESC) AS age
    FROM captures c JOIN newest n ON c.job = n.job AND c.device_name = n.device_name AND c.world_size = n.world_size
    WHERE c.cut_short = 0
),
recent AS (
    SELECT a.job, a.capture_id, a.run, a.started_at, a.step_count, a.step_ns, a.age
    FROM alike a CROSS JOIN params p
    WHERE a.age - 1 <= p.max_history
),
medians AS (
    SELECT job, median(step_ns) AS median_ns FROM recent WHERE age > 1 GROUP BY job
),
baselines AS (
    SELECT r.job, count(*) AS history, max(m.median_ns) AS median_ns,
           1.4826 * median(abs(r.step_ns - m.median_ns)) AS spread_ns,
           max(CASE WHEN r.age = 2 THEN r.run END) AS previous_run
    FROM recent r JOIN medians m ON r.job = m.job
    WHERE r.age > 1
    GROUP BY r.job
),
judged AS (
    SELECT r.job, r.run, r.capture_id, r.started_at, r.step_ns, b.history, b.median_ns, b.spread_ns, b.previous_run,
           r.step_ns - b.median_ns > greatest(p.min_change * b.median_ns, p.min_spreads * b.spread_ns) AS regressed
    FROM recent r JOIN baselines b ON r.job = b.job CROSS JOIN params p
    WHERE r.age = 1 AND b.history >= p.min_history
),
flagged AS (
    SELECT * FROM judged WHERE regressed
),
members AS (
    SELECT t.trace_id, t.complete_steps, r.job, r.age, r.step_count, f.history
    FROM recent r JOIN flagged f ON r.job = f.job JOIN traces t ON r.capture_id = t.capture_id AND r.job = t.job
),
op_times AS (
    SELECT m.job, m.age, x.name AS name, max(m.history) AS history,
           sum(CAST(x.self_host_per_step_ns + x.self_device_per_step_ns AS DOUBLE) * m.complete_steps)
               / max(m.step_count) AS time_ns
    FROM op_stats x JOIN members m ON x.trace_id = m.trace_id
    WHERE x.kind <> 'step'
    GROUP BY m.job, m.age, x.name
),
-- An op that most earlier captures lack has a median of 0.
op_moves AS (
    SELECT x.job, x.name,
           floor(max(CASE WHEN x.age = 1 THEN x.time_ns ELSE 0.0 END) - CASE
               WHEN 2 * sum(CASE WHEN x.age > 1 THEN 1 ELSE 0 END) > max(x.history)
               THEN median(CASE WHEN x.age > 1 THEN x.time_ns END) ELSE 0.0 END + 0.5) AS moved_ns
    FROM op_times x
    GROUP BY x.job, x.name
),
op_places AS (
    SELECT job, name, moved_ns, row_number() OVER (PARTITION BY job ORDER BY -moved_ns, name) AS place
    FROM op_moves
    WHERE moved_ns > 0
),
top_op AS (
    SELECT job, name AS op_name, CAST(moved_ns AS BIGINT) AS op_change_ns FROM op_places WHERE place = 1
),
kernel_times AS (
    SELECT m.job, m.age, x.short_name AS name, max(m.history) AS history,
           sum(CAST(x.per_step_ns AS DOUBLE) * m.complete_steps) / max(m.step_count) AS time_ns
    FROM kernel_stats x JOIN members m ON x.trace_id = m.trace_id
    GROUP BY m.job, m.age, x.short_name
),
kernel_moves AS (
    SELECT x.job, x.name,
           floor(max(CASE WHEN x.age = 1 THEN x.time_ns ELSE 0.0 END) - CASE
               WHEN 2 * sum(CASE WHEN x.age > 1 THEN 1 ELSE 0 END) > max(x.history)
               THEN median(CASE WHEN x.age > 1 THEN x.time_ns END) ELSE 0.0 END + 0.5) AS moved_ns
    FROM kernel_times x
    GROUP BY x.job, x.name
),
kernel_places AS (
    SELECT job, name, moved_ns, row_number() OVER (PARTITION BY job ORDER BY -moved_ns, name) AS place
    FROM kernel_moves
    WHERE moved_ns > 0
),
top_kernel AS (
    SELECT job, name AS kernel_name, CAST(moved_ns AS BIGINT) AS kernel_change_ns FROM kernel_places WHERE place = 1
)
SELECT f.job, f.step_ns / f.median_ns - 1 AS change,
       CAST(floor(f.step_ns) AS BIGINT) AS step_ns,
       CAST(floor(f.median_ns) AS BIGINT) AS median_ns,
       CAST(floor(f.spread_ns) AS BIGINT) AS spread_ns,
       o.op_name, o.op_change_ns, k.kernel_name, k.kernel_change_ns,
       f.history, f.run, f.previous_run, f.started_at, f.capture_id
FROM flagged f LEFT JOIN top_op o ON f.job = o.job LEFT JOIN top_kernel k ON f.job = k.job
ORDER BY change DESC, job;
