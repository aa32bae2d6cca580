-- What decides the step's length?
--
-- The largest parts of the critical path through the mean complete step of each job's newest capture. Only time
-- that is saved on this path shortens the step.
-- param job TEXT = NULL -- Only this job.
-- param per_job BIGINT = 5 -- How many rows for each job.
-- empty: No job's newest capture has a complete step.
WITH dated AS (
    SELECT t.capture_id, row_number() OVER (PARTITION BY t.job ORDER BY t.started_at DESC, t.trace_id DESC) AS age
    FROM traces t CROSS JOIN params p
    WHERE t.status <> 'failed' AND (p.job IS NULL OR t.job = p.job)
),
newest AS (
    SELECT t.trace_id, t.job, t.complete_steps, t.step_sum_ns
    FROM traces t JOIN dated d ON t.capture_id = d.capture_id
    WHERE d.age = 1 AND t.status <> 'failed'
),
job_steps AS (
    SELECT job, sum(complete_steps) AS step_count, sum(step_sum_ns) AS step_sum_ns FROM newest GROUP BY job
),
totals AS (
    SELECT c.job, c.resource, c.name, sum(c.duration_ns) AS path_ns
    FROM critical_path c JOIN newest n ON c.trace_id = n.trace_id
    WHERE c.complete
    GROUP BY c.job, c.resource, c.name
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY job ORDER BY -path_ns, resource, coalesce(name, '')) AS place FROM totals
)
SELECT r.job, r.place, r.resource, r.name,
       CAST(floor(CAST(r.path_ns AS DOUBLE) / nullif(s.step_count, 0)) AS BIGINT) AS per_step_ns,
       CAST(r.path_ns AS DOUBLE) / nullif(s.step_sum_ns, 0) AS step_share
FROM ranked r JOIN job_steps s ON r.job = s.job CROSS JOIN params p
WHERE r.place <= p.per_job
ORDER BY job, place;
