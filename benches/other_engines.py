#!/usr/bin/env python3
"""Checks that Spark and ClickHouse read every table of a lake as pyarrow does, cell by cell.

    benches/other_engines.py LAKE

It needs Java 17 or later, and `pip install 'pyspark>=4' chdb pyarrow`. Both engines run inside this process or beside
it, and Spark listens on loopback only. Exits with 1 if a table differs.
"""

from __future__ import annotations

import argparse
import io
import sys
from pathlib import Path

import chdb
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession


def in_order(table: pa.Table, schema: pa.Schema) -> pa.Table:
    return table.cast(schema).sort_by([(name, "ascending") for name in schema.names])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("lake", type=Path)
    lake = parser.parse_args().lake.resolve()
    folders = sorted({file.parent for file in lake.glob("*/*.parquet")})
    if not folders:
        parser.error(f"{lake} holds no table")

    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1"}
    settings["spark.ui.showConsoleProgress"] = "false"
    spark = SparkSession.builder.master("local[2]").config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("ERROR")

    def clickhouse(folder: Path) -> pa.Table:
        answer = chdb.query(f"SELECT * FROM file('{folder}/*.parquet', Parquet)", "Parquet")
        return pq.read_table(io.BytesIO(answer.bytes()))

    engines = {
        f"Spark {spark.version}": lambda folder: spark.read.parquet(str(folder)).toArrow(),
        f"ClickHouse {chdb.engine_version}": clickhouse,
    }
    different = 0
    for engine, read in engines.items():
        rows, wrong = 0, []
        for folder in folders:
            expected = pq.read_table(folder)
            rows += expected.num_rows
            if not in_order(read(folder), expected.schema).equals(in_order(expected, expected.schema)):
                wrong.append(folder.name)
        print(f"{engine}: {len(folders)} tables, {rows:,} rows; different: {', '.join(wrong) or 'none'}")
        different += len(wrong)
    return int(different > 0)


if __name__ == "__main__":
    sys.exit(main())
