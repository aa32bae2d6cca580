//! Checks on random traces what must hold for the tables of any trace.

use std::sync::Arc;

use ::parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;

use super::events::{EventRow, KernelRow, MemoryRow, OpRow, PythonCallRow, RuntimeRow};
use super::*;
use crate::analysis::devices::DeviceStepRow;
use crate::analysis::kernel_stats::KernelStatRow;
use crate::analysis::op_stats::OpStatRow;
use crate::analysis::steps::StepRow;
use crate::schema::{Cell, Text, Type};
use crate::testing::*;
use crate::trace::{Intervals, Span};

/// Events that overlap in every way. No two have the same span, since the file's order would settle that tie.
fn random_events(seed: u64, count: i64) -> Vec<Event> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut starts: Vec<i64> = (0..count).map(|index| index * 3).collect();
    random.shuffle(&mut starts);
    let mut events = vec![step(0, -1..count), step(1, count..2 * count + 1)];
    for (index, start) in (0..).zip(starts) {
        let longest = if random.u8(..8) == 0 { 200 } else { 12 };
        let (time, name) = (start..start + random.i64(0..longest), format!("n{}", random.u8(..5)));
        let thread = random.i64(1..3);
        events.push(match random.u8(..12) {
            0..4 => op(&name, time).with("tid", thread).arg("Sequence number", random.i64(0..1 << 20)),
            4 => op("gloo:all_reduce", time).with("tid", 3),
            5 | 6 => launch(index, time).with("tid", thread),
            7 => kernel(&name, random.i64(0..count), time).arg("blocks per SM", random.f64()).arg("device", thread),
            8 => kernel("ncclKernel", random.i64(0..count), time),
            9 => copy(random.i64(0..count), time).arg("bytes", random.i64(-1 << 54..1 << 54)),
            10 => allocation(start, random.i64(0..4), random.i64(-9..9)),
            _ => span(if random.bool() { "python_function" } else { "odd" }, &name, time),
        });
    }
    events
}

#[test]
fn the_parts_of_a_step_add_up_to_it() {
    for seed in 0..30 {
        let tables = convert(&random_events(seed, 120));
        assert!(tables.rows::<StepRow>().len() == 2 && tables.rows::<DeviceStepRow>().len() >= 2);
        for row in tables.rows::<StepRow>() {
            let device = [row.kernel_ns, row.memcpy_ns, row.memset_ns, row.communication_ns];
            let parts = [device, [row.runtime_ns, row.dataloader_ns, row.cpu_op_ns, row.other_ns]].concat();
            assert!(parts.iter().sum::<i64>() == row.duration_ns && parts.iter().all(|&part| part >= 0), "{row:?}");
        }
        for row in tables.rows::<DeviceStepRow>() {
            let parts = [row.compute_ns, row.exposed_communication_ns, row.exposed_copy_ns, row.idle_ns];
            assert!(parts.iter().sum::<i64>() == row.duration_ns && parts.iter().all(|&part| part >= 0), "{row:?}");
        }
    }
}

#[test]
fn every_event_has_one_row() {
    for seed in 0..30 {
        let events = random_events(seed, 120);
        let tables = convert(&events);
        let host =
            tables.rows::<OpRow>().len() + tables.rows::<RuntimeRow>().len() + tables.rows::<PythonCallRow>().len();
        let rest =
            tables.rows::<KernelRow>().len() + tables.rows::<MemoryRow>().len() + tables.rows::<EventRow>().len();
        assert_eq!((host + rest, tables.row.event_count), (events.len(), Some(events.len() as i64)));
    }
}

#[test]
fn the_order_of_events_changes_no_sum() {
    for seed in 0..30 {
        let mut events = random_events(seed, 120);
        let sums = |tables: TraceTables| {
            (tables.rows::<OpStatRow>(), tables.rows::<KernelStatRow>(), tables.rows::<StepRow>())
        };
        let before = sums(convert(&events));
        assert!(before.0.len() > 2 && before.1.len() > 1 && before.2.len() == 2);
        fastrand::Rng::with_seed(seed).shuffle(&mut events);
        assert_eq!(sums(convert(&events)), before);
    }
}

#[test]
fn parents_and_self_times_follow_their_definitions() {
    for seed in 0..30 {
        // No op lasts until the profiler stops, so each counts as it was recorded.
        let mut events = random_events(seed, 120);
        events.push(span("Trace", "PyTorch Profiler (0)", -1..10_000).with("pid", "Spans"));
        let tables = convert(&events);
        let (ops, calls) = (tables.rows::<OpRow>(), tables.rows::<RuntimeRow>());
        let span = |op: &OpRow| Span::at(op.start_ns, op.duration_ns);
        assert!(ops.iter().any(|op| op.parent_id.is_some()) && calls.iter().any(|call| call.op_id.is_some()));
        for op in &ops {
            let earlier = ops[..op.op_id as usize].iter().filter(|other| other.tid == op.tid);
            let parent = earlier.rev().find(|other| span(other).encloses(span(op)));
            assert_eq!(op.parent_id, parent.map(|parent| parent.op_id), "seed {seed}");

            let children = ops.iter().filter(|child| child.parent_id == Some(op.op_id)).map(span);
            let own = calls.iter().filter(|call| call.op_id == Some(op.op_id));
            let covered: Intervals =
                children.chain(own.map(|call| Span::at(call.start_ns, call.duration_ns))).collect();
            assert_eq!(op.self_host_ns, op.duration_ns - covered.time_within(span(op)), "seed {seed}");
        }
    }
}

#[test]
fn parquet_files_hold_the_rows() {
    let mut traces: Vec<_> = [1, 40, 6000].into_iter().map(|count| convert(&random_events(3, count))).collect();
    // More than a row group, with many names, and columns that stay constant or null for long.
    let event = |at: i64| {
        let args = if at > 70_000 { format!(r#""External id":{}"#, at % 7) } else { String::new() };
        format!(
            r#"{{"ph":"X","cat":"cpu_op","name":"{}","ts":{at},"dur":{},"args":{{{args}}}}}"#,
            at % 300,
            at / 9000 % 2
        )
    };
    let long = format!("[{}]", (0..135_000).map(event).collect::<Vec<_>>().join(","));
    traces.push(convert_bytes(long.as_bytes(), &Default::default()));

    assert_eq!(traces[2].events().tables().len(), 6);

    let mut most_rows = 0;
    for tables in &traces {
        for table in tables.events().tables() {
            let mut file = Vec::new();
            tables.events().write(table, "id", &mut file).unwrap();
            let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(file)).unwrap().build().unwrap();
            let mut written = concat_batches(&table.schema(), &reader.map(Result::unwrap).collect::<Vec<_>>()).unwrap();
            written.remove_column(0);

            let (names, mut offset): (Vec<_>, _) = (table.own_columns.iter().map(|column| column.name).collect(), 0);
            let mut compare = |batch: &RecordBatch| {
                for (column, array) in table.own_columns.iter().zip(batch.columns()) {
                    let found = written[column.name].slice(offset, batch.num_rows());
                    let is_same = match column.ty {
                        Type::Text => Option::<Text>::read(&found)? == Option::<Text>::read(array)?,
                        _ => found == array.clone(),
                    };
                    assert!(is_same, "{}.{}", table.name, column.name);
                }
                offset += batch.num_rows();
                Ok(())
            };
            tables.scan(table, &names, &mut compare).unwrap();
            assert_eq!(offset, written.num_rows());
            most_rows = most_rows.max(offset);
        }
    }
    assert_eq!(most_rows, 135_000);
}

#[test]
fn a_flipped_bit_in_a_compressed_page_is_noticed() {
    let mut file = Vec::new();
    convert(&random_events(3, 3000)).events().write(OpRow::TABLE, "id", &mut file).unwrap();
    let open = |file: &[u8]| ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::copy_from_slice(file)).unwrap();
    let read = |file: &[u8]| open(file).build().unwrap().collect::<Result<Vec<_>, _>>();
    let chunks = open(&file).metadata().row_group(0).columns().to_vec();
    let (start, length) = chunks.iter().find(|chunk| chunk.column_path().string() == "start_ns").unwrap().byte_range();
    assert!(read(&file).is_ok());
    file[(start + length / 2) as usize] ^= 1;
    assert!(read(&file).is_err());
}

#[test]
fn a_summary_column_holds_any_number_and_counts_its_nulls() {
    let cells = [Some(i64::MIN), None, Some(i64::MAX), Some(0), None];
    let column = |column: &crate::schema::Column| -> arrow_array::ArrayRef {
        let cells = cells.map(|cell| cell.or((!column.nullable).then_some(1)));
        match column.ty {
            Type::Int => Arc::new(arrow_array::Int64Array::from_iter(cells)),
            Type::Timestamp => Arc::new(arrow_array::TimestampMicrosecondArray::from_iter(cells).with_timezone("UTC")),
            Type::Float => Arc::new(arrow_array::Float64Array::from_iter(cells.map(|it| it.map(|it| -(it as f64))))),
            Type::Bool => Arc::new(arrow_array::BooleanArray::from_iter(cells.map(|it| it.map(|it| it > 0)))),
            Type::Text => {
                Arc::new(arrow_array::StringArray::from_iter(cells.map(|it| it.map(|it| "é".repeat(it as usize % 3)))))
            }
        }
    };
    for &table in catalogue::summary_tables() {
        let batch = RecordBatch::try_new(table.schema(), table.columns().map(column).collect()).unwrap();
        let mut file = Vec::new();
        let mut writer = parquet::FileWriter::new(table, &mut file).unwrap();
        writer.add_batches(&[batch.slice(0, 2), batch.slice(2, 3)]).unwrap();
        writer.finish().unwrap();

        let reader = ParquetRecordBatchReaderBuilder::try_new(bytes::Bytes::from(file)).unwrap();
        for (chunk, array) in reader.metadata().row_group(0).columns().iter().zip(batch.columns()) {
            assert_eq!(chunk.statistics().unwrap().null_count_opt(), Some(array.null_count() as u64));
        }
        assert_eq!(reader.build().unwrap().next().unwrap().unwrap().columns(), batch.columns(), "{}", table.name);
    }
}
