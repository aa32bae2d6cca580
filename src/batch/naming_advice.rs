//! Warns where a call's names would merge jobs or split one, and where its labels or options do not reach the lake.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::identify;
use super::labels::PathLabels;
use super::names::{could_be_trace, has_time, is_only_time, job_of};
use super::request::Request;
use super::tasks::{Action, Task};
use crate::analysis::Settings;
use crate::lake::{Fate, Inputs, Lake, Recipe};
use crate::schema::Text;
use crate::units::count;

/// A line for each kind of trouble, with the flag that mends it.
pub fn advice(request: &Request, tasks: &[Task], known: &Inputs) -> Vec<String> {
    let new: Vec<_> =
        tasks.iter().filter(|task| task.action.converts() && could_be_trace(task.input.file_name())).collect();
    // The inputs of one folder mostly get one name.
    let mut runs = new.clone();
    runs.dedup_by_key(|task| task.run.clone());
    let names = Names {
        request,
        known,
        new: runs.into_iter().map(|task| Name::of(request, task)).collect(),
        runs: OnceCell::new(),
    };
    let lines = [
        merged(request, &new, known),
        numbered(&names),
        dated(&names),
        unlabelled(request, &new),
        unapplied_names(request, tasks, known),
        unapplied_settings(request, tasks, known),
    ];
    lines.into_iter().flatten().collect()
}

/// The job that a new run gets.
struct Name<'a> {
    task: &'a Task<'a>,
    job: Text,
    is_from_labels: bool,
}

impl<'a> Name<'a> {
    fn of(request: &Request, task: &'a Task<'a>) -> Self {
        let recipe = request.recipe_for(task.input);
        let is_from_labels = recipe.job_name.is_some() || recipe.labels.contains_key("job");
        Name { task, job: identify::job(&recipe, &task.run), is_from_labels }
    }
}

struct Names<'a> {
    request: &'a Request,
    known: &'a Inputs,
    new: Vec<Name<'a>>,
    runs: OnceCell<BTreeMap<Text, BTreeSet<&'a str>>>,
}

impl<'a> Names<'a> {
    /// The runs of each job, new or in the lake.
    fn runs(&self) -> &BTreeMap<Text, BTreeSet<&'a str>> {
        self.runs.get_or_init(|| {
            let known: &'a Inputs = self.known;
            let held: BTreeSet<_> = known.iter().map(|record| (&*record.run, &record.recipe)).collect();
            let held =
                held.into_iter().filter_map(|(run, text)| Some((identify::job(&Recipe::parse(text).ok()?, run), run)));
            let mut runs: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
            for (job, run) in held.chain(self.new.iter().map(|Name { task, job, .. }| (job.clone(), &*task.run))) {
                runs.entry(job).or_default().insert(run);
            }
            runs
        })
    }

    /// A name that flags have built is meant as it is once a second run has it.
    fn is_meant(&self, name: &Name) -> bool {
        name.is_from_labels && self.runs()[&name.job].len() > 1
    }

    /// Whether `--label` spells the job out.
    fn are_typed(&self) -> bool {
        self.request.recipe.labels.contains_key("job")
    }
}

/// The label `job` is the same where labels before it in the path differ.
fn merged(request: &Request, new: &[&Task], known: &Inputs) -> Option<String> {
    let keys = request.path_labels.as_ref().filter(|_| request.recipe.job_name.is_none())?.keys();
    let outer = &keys[..keys.iter().position(|key| key == "job")?];
    let jobs: Vec<_> = new.iter().map(|task| request.recipe_for(task.input).labels.clone()).collect();
    let recipes: BTreeSet<_> = known.iter().filter(|it| it.fate == Fate::Converted).map(|it| &it.recipe).collect();
    let held = recipes.into_iter().filter_map(|text| Recipe::parse(text).ok()).filter(|it| it.job_name.is_none());
    let held: Vec<_> = held.map(|recipe| recipe.labels).collect();
    let clash = |key: &String| {
        let mut values: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
        for (job, value) in jobs.iter().chain(&held).filter_map(|labels| labels.get("job").zip(labels.get(key))) {
            values.entry(job).or_default().insert(value);
        }
        let names_a_night = |value: &&String| has_time(value) || value.bytes().all(|byte| byte.is_ascii_digit());
        values.retain(|_, values| values.len() > 1 && !values.iter().any(names_a_night));
        let (job, values) = jobs.iter().find_map(|labels| values.get_key_value(labels.get("job")?))?;
        let values: Vec<_> = values.iter().take(3).map(|value| format!("{key}={value}")).collect();
        Some((format!("{{{key}}}/"), format!("the job `{job}` merges the traces of {}", values.join(" and "))))
    };
    let (template, clashes): (String, Vec<_>) = outer.iter().filter_map(clash).unzip();
    Some(format!(
        "warning: {}, and would compare them with each other. To keep them apart, pass --job-name '{template}{{job}}'",
        clashes.first()?
    ))
}

/// A name around its last number that can be a scheduler's id. Sizes and counts of steps are round.
fn around_id(name: &str) -> Option<(&str, &str, &str)> {
    let is_id = |digits: &&str| {
        digits.len() >= 5 && !has_time(digits) && digits.parse::<u64>().is_ok_and(|id| id % 500 != 0 && id % 512 != 0)
    };
    let id = name.rsplit(|letter: char| !letter.is_ascii_digit()).find(is_id)?;
    let (before, after) = name.rsplit_once(id)?;
    Some((before, id, after))
}

const SEPARATORS: [char; 4] = ['-', '_', '.', '/'];

/// A job's name holds an id: one of six digits, or one that alone tells it from another job.
fn numbered(names: &Names) -> Option<String> {
    let mut ids = None;
    names.new.iter().find_map(|name @ Name { task, job, .. }| {
        let (before, id, after) = around_id(job).filter(|_| !names.is_meant(name))?;
        let ids = ids.get_or_insert_with(|| {
            let mut ids: BTreeMap<_, usize> = BTreeMap::new();
            for (before, _, after) in names.runs().keys().filter_map(|job| around_id(job)) {
                *ids.entry((before, after)).or_default() += 1;
            }
            ids
        });
        ((id.len() >= 6 && !names.are_typed()) || ids[&(before, after)] > 1).then(|| {
            let plain = format!("{}{after}", before.trim_end_matches(SEPARATORS));
            let plain = Some(plain.trim_matches(SEPARATORS)).filter(|plain| !plain.is_empty()).unwrap_or("NAME");
            let path = &task.input.relative_path;
            let pattern = match &names.request.path_labels {
                _ if names.are_typed() => None,
                Some(labels) if name.is_from_labels => {
                    labels.split_off(path, id).map(|it| format!("--path-labels '{it}'"))
                }
                _ => pattern_without(id, path),
            };
            format!(
                "warning: the job `{job}` seems to hold a scheduler's id, {id}, so each run would be a new job without \
                 a history. Pass {}",
                pattern.unwrap_or_else(|| format!("--label 'job={plain}'"))
            )
        })
    })
}

/// The flags that take a job's name from a path's folders up to the id.
fn pattern_without(id: &str, path: &str) -> Option<String> {
    let folders: Vec<_> = path.rsplit_once('/')?.0.split('/').collect();
    let place = folders.iter().rposition(|folder| folder.contains(id))?;
    let (before, after) = folders[place].rsplit_once(id)?;
    let (stem, rest) = (before.trim_end_matches(SEPARATORS), after.trim_start_matches(SEPARATORS));
    let is_plain = |word: &str| ["", "slurm", "job", "jobid", "run"].contains(&&*word.to_ascii_lowercase());
    let own = match (is_plain(stem), rest.is_empty()) {
        (true, true) => format!("{before}{{slurm_id}}"),
        (true, false) => format!("{before}{{slurm_id}}{}{{job}}", &after[..after.len() - rest.len()]),
        (false, true) => format!("{{job}}{}{{slurm_id}}", &before[stem.len()..]),
        (false, false) => return None,
    };
    let mut parts = vec![own];
    for folder in folders[..place].iter().rev() {
        let named = parts.iter().filter(|part| part.contains("{job}") || part.starts_with("{group")).count();
        parts.push(match named {
            _ if is_only_time(folder) => "*".into(),
            0 => "{job}".into(),
            _ => format!("{{group{named}}}"),
        });
    }
    parts.reverse();
    let pattern = parts.join("/") + "/**";
    let labels: BTreeMap<_, _> = pattern.parse::<PathLabels>().ok()?.of(path)?.into_iter().collect();
    let groups: String =
        parts.iter().filter(|part| part.starts_with("{group")).map(|part| format!("{part}/")).collect();
    let job_name = if groups.is_empty() { groups } else { format!(" --job-name '{groups}{{job}}'") };
    let fits = labels.get("job").is_some_and(|job| !has_time(job)) && labels.get("slurm_id").is_some_and(|it| it == id);
    fits.then(|| format!("--path-labels '{pattern}'{job_name}"))
}

fn dated(names: &Names) -> Option<String> {
    let is_dated = |name: &&Name| has_time(&name.job) && !names.are_typed() && !names.is_meant(name);
    let Name { task, job, is_from_labels } = names.new.iter().find(is_dated)?;
    let source = task.input.location.to_string();
    let folder = job_of(source.rsplit_once('/').map_or("", |(folder, _)| folder));
    let name = folder.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("NAME");
    let flags = match is_from_labels {
        true if !is_only_time(job) => {
            format!("--label 'job={}', or --path-labels that keep the date out of it", job_of(job))
        }
        true => format!("--label 'job={name}', or --path-labels that keep the date out of it"),
        false => format!("--label 'job={name}', or --root with the folder above the job's"),
    };
    Some(format!(
        "warning: the job `{job}` is named after a date, so each night would be a new job without a history. Pass {flags}"
    ))
}

fn unlabelled(request: &Request, new: &[&Task]) -> Option<String> {
    let misses = |task: &&&Task| match &request.path_labels {
        Some(labels) if labels.of(&task.input.relative_path).is_none() => true,
        _ => identify::built_name(&request.recipe_for(task.input), &task.run).is_some_and(|name| name.is_err()),
    };
    let mut paths =
        new.iter().filter(|task| task.input.must_be_trace).filter(misses).map(|task| &task.input.relative_path);
    let (first, flag) = (paths.next()?, if request.path_labels.is_some() { "--path-labels" } else { "--job-name" });
    Some(format!("{flag} does not fit {} of the paths, such as {first}", paths.count() + 1))
}

fn unapplied_names(request: &Request, tasks: &[Task], known: &Inputs) -> Option<String> {
    if request.recipe.labels.is_empty() && request.path_labels.is_none() && request.recipe.job_name.is_none() {
        return None;
    }
    let lacking = unchanged_that_lack(request, tasks, known, |given, held| {
        let lacks_label = given.labels.iter().any(|(key, value)| held.labels.get(key) != Some(value));
        lacks_label || (given.job_name.is_some() && given.job_name != held.job_name)
    })?;
    Some(format!(
        "warning: the labels and names given now do not apply to {lacking}. To apply them, pass --force, or use \
         `tracemill reanalyse` with --label or --job-name"
    ))
}

fn unapplied_settings(request: &Request, tasks: &[Task], known: &Inputs) -> Option<String> {
    if request.recipe.settings == Settings::default() {
        return None;
    }
    let lacking = unchanged_that_lack(request, tasks, known, |given, held| !given.settings.are_in(&held.settings))?;
    Some(format!(
        "warning: the rules, peaks or step marker given now do not apply to {lacking}. To apply them, pass --force, \
         or give them to `tracemill reanalyse`"
    ))
}

/// Unchanged inputs keep the recipe that they have. `lacks` gets the call's recipe, then that one.
fn unchanged_that_lack(
    request: &Request,
    tasks: &[Task],
    known: &Inputs,
    lacks: impl Fn(&Recipe, &Recipe) -> bool,
) -> Option<String> {
    let mut lake = None;
    let mut is_lacking = |task: &Task| {
        let (record, given) = (known.get(&task.input.location.to_string())?, request.recipe_for(task.input));
        let lacks = |recipe: &str| Recipe::parse(recipe).is_ok_and(|held| lacks(&given, &held));
        if !lacks(&record.recipe) {
            return None;
        }
        // `reanalyse` can have changed it since.
        let lake = lake.get_or_insert_with(|| Lake::open(&request.lake).ok());
        let trace = lake.as_ref().and_then(|lake| lake.record(record.trace_ids.first()?).ok()?);
        Some(trace.and_then(|trace| trace.recipe.as_deref()).is_none_or(lacks))
    };
    let unchanged = tasks.iter().filter(|task| task.action == Action::Unchanged);
    let lacking = unchanged.filter(|task| is_lacking(task) == Some(true)).count();
    (lacking > 0).then(|| count(lacking, "unchanged trace"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_pattern_takes_the_id_out() {
        for (path, flags) in [
            ("bert-large-4812345/r.json", "'{job}-{slurm_id}/**'"),
            ("bert/slurm-4812345/a/r.json", "'{job}/slurm-{slurm_id}/**'"),
            ("4812345_bert/r.json", "'{slurm_id}_{job}/**'"),
            ("nlp/bert/2026-01-05/4812345/r.json", "'{group1}/{job}/*/{slurm_id}/**' --job-name '{group1}/{job}'"),
        ] {
            assert_eq!(pattern_without("4812345", path), Some(format!("--path-labels {flags}")));
        }
        assert_eq!(pattern_without("4812345", "4812345/r.json"), None);
    }

    #[test]
    fn sizes_and_dates_are_no_ids() {
        assert_eq!(around_id("bert-4812345/a"), Some(("bert-", "4812345", "/a")));
        assert!(["seq-131072", "step100000", "bert-20260105", "gpt-175"].iter().all(|name| around_id(name).is_none()));
    }
}
