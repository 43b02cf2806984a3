-- The views of deploy/clickhouse/views.sql, which explains them, for DuckDB. They need `digests` and
-- `losses`, which docs/reference/fleets.md shows how to define.

CREATE OR REPLACE VIEW rank_totals AS
SELECT "user", job, run, host, rank,
       sum(wall_us) AS wall, sum(work_us) AS work, sum(lost_us) AS lost,
       sum(wait_us + transfer_us) AS in_collectives, sum(transfer_us) AS in_transfer
FROM digests
GROUP BY ALL;

CREATE OR REPLACE VIEW job_totals AS
SELECT "user", job, run, count(*) AS ranks, max(wall) AS longest,
       sum(work) / sum(wall) AS goodput, sum(lost) / sum(wall) AS lost_share,
       (sum(lost) / sum(wall)) - max(lost - in_collectives) / max(wall) AS unexplained_wait,
       min(in_transfer / wall) AS least_transfer
FROM rank_totals
GROUP BY ALL;

CREATE OR REPLACE VIEW costliest_jobs AS
WITH
  periods AS (
    SELECT "user", job, run, epoch_us(time) AS since, epoch_us(time) + max(wall_us) AS till
    FROM digests GROUP BY "user", job, run, time),
  overlaps_before AS (
    SELECT *, max(till) OVER (PARTITION BY "user", job, run ORDER BY since
                              ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS covered
    FROM periods),
  lengths AS (
    SELECT "user", job, run, make_timestamp(min(since)) AS started,
           sum(greatest(till - greatest(since, covered), 0)) AS length
    FROM overlaps_before GROUP BY ALL),
  own_causes AS (
    SELECT "user", job, run, arg_max(cause, lost) AS own_cause, max(lost) AS own_lost
    FROM (SELECT "user", job, run, host, rank, cause, sum(lost_us) AS lost FROM losses
          WHERE cause NOT IN ('peer_wait', 'start_skew', 'transfer') GROUP BY ALL)
    GROUP BY ALL)
SELECT job, "user", run, started, ranks, length::BIGINT AS wall_us, goodput,
       floor(length * lost_share)::BIGINT AS lost_us,
       CASE WHEN lost_share = 0 THEN NULL
            WHEN coalesce(own_lost, 0) / longest >= unexplained_wait THEN own_cause
            WHEN 2 * least_transfer >= unexplained_wait THEN 'transfer'
            ELSE 'peer_wait' END AS top_cause
FROM job_totals JOIN lengths USING ("user", job, run) LEFT JOIN own_causes USING ("user", job, run)
ORDER BY lost_us DESC;

CREATE OR REPLACE VIEW costliest_causes AS
SELECT cause, sum(lost_us) / 3.6e9 AS rank_hours, count(DISTINCT ("user", job, run)) AS jobs
FROM losses
GROUP BY cause
ORDER BY rank_hours DESC;

CREATE OR REPLACE VIEW costliest_lines AS
SELECT file, line, any_value(function) AS in_function, cause, sum(lost_us) / 3.6e9 AS rank_hours,
       count(DISTINCT ("user", job, run)) AS jobs
FROM losses
WHERE file != ''
GROUP BY file, line, cause
ORDER BY rank_hours DESC;

CREATE OR REPLACE VIEW lagging_hosts AS
WITH
  usual AS (
    SELECT "user", job, run, count(*) AS ranks,
           list_sort(list(in_collectives / wall))[count(*) * 3 // 4 + 1] AS usual_wait
    FROM rank_totals WHERE rank >= 0 GROUP BY "user", job, run HAVING count(DISTINCT host) > 1),
  lags AS (
    SELECT host, greatest(max(usual_wait - in_collectives / wall), 0) AS lag, max(wall * ranks) AS rank_time
    FROM rank_totals JOIN usual USING ("user", job, run) WHERE rank >= 0 GROUP BY "user", job, run, host)
SELECT host, count(*) FILTER (lag >= 0.05) AS jobs_lagged, count(*) AS jobs, avg(lag) AS mean_lag,
       sum(lag * rank_time) FILTER (lag >= 0.05) / 3.6e9 AS rank_hours
FROM lags
GROUP BY host
HAVING jobs_lagged > 0
ORDER BY jobs_lagged DESC, rank_hours DESC;
