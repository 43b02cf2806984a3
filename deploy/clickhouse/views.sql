-- Views on what tracerd ships. They need `digests` and `losses`, which docs/reference/fleets.md
-- shows how to define. `costliest_jobs` does the same sums as `tracectl jobs`.

-- A host's processes without a rank count as one, of rank -1.
CREATE OR REPLACE VIEW rank_totals AS
SELECT user, job, run, host, rank,
       sum(wall_us) AS wall, sum(work_us) AS work, sum(lost_us) AS lost,
       sum(wait_us + transfer_us) AS in_collectives, sum(transfer_us) AS in_transfer
FROM digests
GROUP BY user, job, run, host, rank;

CREATE OR REPLACE VIEW job_totals AS
SELECT user, job, run, count() AS ranks, max(wall) AS longest,
       sum(work) / sum(wall) AS goodput, sum(lost) / sum(wall) AS lost_share,
       lost_share - max(lost - in_collectives) / longest AS unexplained_wait,
       min(in_transfer / wall) AS least_transfer
FROM rank_totals
GROUP BY user, job, run;

-- What one rank loses, the others lose again in waiting for it. So a cause counts as much as it does
-- in its worst rank, and waiting counts only as far as no such cause explains it.
CREATE OR REPLACE VIEW costliest_jobs AS
WITH
  lengths AS (
    SELECT user, job, run, min(time) AS started,
           intervalLengthSum(toUnixTimestamp64Micro(assumeNotNull(time)),
                             toUnixTimestamp64Micro(assumeNotNull(time)) + assumeNotNull(wall_us)) AS length
    FROM digests GROUP BY user, job, run),
  own_causes AS (
    SELECT user, job, run, argMax(cause, lost) AS own_cause, max(lost) AS own_lost
    FROM (SELECT user, job, run, cause, sum(lost_us) AS lost FROM losses
          WHERE cause NOT IN ('peer_wait', 'start_skew', 'transfer')
          GROUP BY user, job, run, host, rank, cause)
    GROUP BY user, job, run)
SELECT job, user, run, started, ranks, length AS wall_us, goodput,
       toInt64(length * lost_share) AS lost_us,
       multiIf(lost_share = 0, NULL,
               ifNull(own_lost, 0) / longest >= unexplained_wait, own_cause,
               2 * least_transfer >= unexplained_wait, 'transfer', 'peer_wait') AS top_cause
FROM job_totals JOIN lengths USING (user, job, run) LEFT JOIN own_causes USING (user, job, run)
ORDER BY lost_us DESC;

CREATE OR REPLACE VIEW costliest_causes AS
SELECT cause, sum(lost_us) / 3.6e9 AS rank_hours, uniqExact(user, job, run) AS jobs
FROM losses
GROUP BY cause
ORDER BY rank_hours DESC;

CREATE OR REPLACE VIEW costliest_lines AS
SELECT file, line, any(function) AS in_function, cause, sum(lost_us) / 3.6e9 AS rank_hours,
       uniqExact(user, job, run) AS jobs
FROM losses
WHERE file != ''
GROUP BY file, line, cause
ORDER BY rank_hours DESC;

-- The rank that the others wait for waits least itself. A host lags in a job if one of its ranks
-- waits less than most, by 5% of the time. One that lags in many jobs is itself at fault.
CREATE OR REPLACE VIEW lagging_hosts AS
WITH
  waits AS (
    SELECT user, job, run, host, wall,
           quantileExact(0.75)(in_collectives / wall) OVER its_job - in_collectives / wall AS rank_lag,
           count() OVER its_job AS ranks, uniqExact(host) OVER its_job AS hosts
    FROM rank_totals WHERE rank >= 0
    WINDOW its_job AS (PARTITION BY user, job, run)),
  lags AS (
    SELECT host, greatest(max(rank_lag), 0) AS lag, max(wall * ranks) AS rank_time
    FROM waits WHERE hosts > 1 GROUP BY user, job, run, host)
SELECT host, countIf(lag >= 0.05) AS jobs_lagged, count() AS jobs, avg(lag) AS mean_lag,
       sumIf(lag * rank_time, lag >= 0.05) / 3.6e9 AS rank_hours
FROM lags
GROUP BY host
HAVING jobs_lagged > 0
ORDER BY jobs_lagged DESC, rank_hours DESC;
