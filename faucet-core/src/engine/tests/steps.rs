//! Steps on the pool, and steps that keep state.

use super::*;

#[derive(Debug, Clone, Copy)]
struct Pure(fn(u64) -> Option<usize>);

impl TransformConfig for Pure {
    fn build(&self) -> Result<Box<dyn Transform>> {
        Ok(Box::new(*self))
    }
}

/// Gives as many copies of a row as its function says, or fails it.
impl Transform for Pure {
    fn apply(&self, record: &Record, out: &mut Vec<Record>) -> Result<(), RowError> {
        let copies = self.0(record.position.at).ok_or(RowError::new(ErrorKind::Transform, "no"))?;
        out.extend(std::iter::repeat_n(record.clone(), copies));
        Ok(())
    }
}

/// Merges each `size` records into the first of them, and logs the tokens that come back.
#[derive(Debug, Clone)]
struct Merging {
    size: usize,
    timeout: Duration,
    settled: Log<u128>,
}

struct OpenMerging(Merging, Option<(Record, Claim, usize, tokio::time::Instant)>);

impl TransformConfig for Merging {
    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for Merging {
    async fn open(&self, _: StepContext) -> Result<Box<dyn StatefulTransform>> {
        Ok(Box::new(OpenMerging(self.clone(), None)))
    }
}

#[async_trait]
impl StatefulTransform for OpenMerging {
    async fn apply(&mut self, records: Vec<(Record, Claim)>, results: &mut Results) -> Result<()> {
        for (record, claim) in records {
            match &mut self.1 {
                Some((_, merged, count, _)) => {
                    merged.merge(claim);
                    *count += 1;
                }
                None => self.1 = Some((record, claim, 1, tokio::time::Instant::now())),
            }
            if self.1.as_ref().is_some_and(|held| held.2 == self.0.size) {
                self.flush(results).await?;
            }
        }
        Ok(())
    }

    fn deadline(&self) -> Option<tokio::time::Instant> {
        Some(self.1.as_ref()?.3 + self.0.timeout)
    }

    async fn expire(&mut self, results: &mut Results) -> Result<()> {
        self.flush(results).await
    }

    async fn flush(&mut self, results: &mut Results) -> Result<()> {
        if let Some((record, claim, ..)) = self.1.take() {
            let token = record.position.at.into();
            results.pass_and_watch(record, claim, token);
        }
        Ok(())
    }

    async fn settled(&mut self, tokens: Vec<u128>, _: &mut Results) -> Result<()> {
        self.0.settled.lock().unwrap().extend(tokens);
        Ok(())
    }
}

fn step(config: impl TransformConfig) -> Step {
    Step { kind: "test".into(), transform: Arc::new(config) }
}

fn merging(size: usize) -> Merging {
    Merging { size, timeout: Duration::from_secs(3600), settled: Log::default() }
}

#[test]
fn rows_keep_their_order_however_long_each_takes() {
    let mut rig = Rig::new(2000, |_| Reply::Confirm);
    let uneven = |id| {
        std::thread::sleep(Duration::from_millis(if id % 97 == 0 { 5 } else { 0 }));
        Some(id as usize % 3)
    };
    rig.pipeline.steps = vec![step(Pure(uneven))];
    rig.run().unwrap();
    let expected = (0..2000).flat_map(|id| std::iter::repeat_n(id, id as usize % 3));
    assert_eq!((rig.sink.ids(), rig.acknowledged()), (expected.collect(), all(2000)));
}

#[test]
fn merged_rows_are_acknowledged_with_their_record_and_not_before() {
    let (mut rig, step_config) =
        (Rig::new(30, only(8, Reply::Fail(ErrorKind::Rejected))), merging(4));
    (rig.pipeline.steps, rig.pipeline.dlq) = (vec![step(step_config.clone())], None);
    rig.run().unwrap_err();
    let delivered = rig.sink.ids();
    let expected = delivered.iter().flat_map(|first| *first..first + 4);
    assert_eq!(
        rig.acknowledged(),
        Vec::from_iter(expected.filter(|id| *id < rig.control.summary().read))
    );
    assert!(delivered.starts_with(&[0, 4]) && !step_config.settled.lock().unwrap().contains(&8));
}

#[test]
fn step_that_holds_all_the_memory_is_flushed() {
    let mut rig = Rig::new(100, |_| Reply::Confirm);
    rig.pipeline.steps = vec![step(merging(1000))];
    rig.pipeline.limits.max_buffered_bytes = 1;
    rig.run().unwrap();
    assert_eq!((rig.sink.ids(), rig.acknowledged()), ((0..100).step_by(10).collect(), all(100)));
    assert!(rig.control.summary().seconds < 60.0);
}

/// Drops every claim.
#[derive(Debug, Clone)]
struct Careless;

impl TransformConfig for Careless {
    fn stateful(&self) -> Option<&dyn StatefulConfig> {
        Some(self)
    }
}

#[async_trait]
impl StatefulConfig for Careless {
    async fn open(&self, _: StepContext) -> Result<Box<dyn StatefulTransform>> {
        Ok(Box::new(Self))
    }
}

#[async_trait]
impl StatefulTransform for Careless {
    async fn apply(&mut self, _: Vec<(Record, Claim)>, _: &mut Results) -> Result<()> {
        Ok(())
    }
}

#[test]
fn step_that_drops_claims_fails_the_run_and_acknowledges_nothing() {
    let mut rig = Rig::new(20, |_| Reply::Confirm);
    rig.pipeline.steps = vec![step(merging(2)), step(Careless)];
    assert!(rig.run().unwrap_err().contains("it kept 10 records"));
    assert_eq!(rig.acknowledged(), all(0));
}

#[derive(Debug)]
struct FromFile(std::path::PathBuf);

impl TransformConfig for FromFile {
    fn file(&self) -> Option<&std::path::Path> {
        Some(&self.0)
    }
}

#[test]
fn recipe_changes_with_a_step_s_file_and_with_the_conditions_around_an_else() {
    let (mut rig, file) =
        (Rig::new(0, |_| Reply::Confirm), tempfile::NamedTempFile::new().unwrap());
    rig.pipeline.outputs.push(Output { is_else: true, ..Output::new("rest", rig.sink.clone()) });
    rig.pipeline.steps = vec![step(FromFile(file.path().into()))];
    let steps = |pipeline: &Pipeline| pipeline.upstream(pipeline.outputs.last()).recipe.steps;
    let first = steps(&rig.pipeline);
    assert_eq!(steps(&rig.pipeline), first);
    std::fs::write(file.path(), "mended").unwrap();
    let second = steps(&rig.pipeline);
    rig.pipeline.outputs[0].when = Some(step(Pure(|_| None)));
    assert!(first != second && second != steps(&rig.pipeline));
}

#[test]
fn step_is_told_of_its_deadline() {
    let mut rig = Rig::new(3, |_| Reply::Confirm);
    rig.pipeline.steps = vec![step(Merging { timeout: Duration::from_secs(1), ..merging(1000) })];
    rig.pipeline.inputs[0].source = Arc::new(Numbers { rows: 30, ..rig.source.clone() });
    rig.pipeline.limits.records_per_second = Some(1.0);
    rig.run().unwrap();
    assert_eq!((rig.sink.ids(), rig.acknowledged()), (vec![0, 10, 20], all(30)));
}

#[test]
fn else_takes_what_no_other_output_took() {
    let (mut rig, rest) = (Rig::new(30, |_| Reply::Confirm), Scripted::new(|_| Reply::Confirm));
    let even = |id| (id != 5).then_some(usize::from(id % 2 == 0));
    rig.pipeline.outputs[0].when = Some(step(Pure(even)));
    rig.pipeline.outputs.insert(0, Output { is_else: true, ..Output::new("rest", rest.clone()) });
    rig.run().unwrap();
    assert_eq!(rig.sink.ids(), Vec::from_iter((0..30).step_by(2)));
    assert_eq!(rest.ids(), Vec::from_iter((1..30).step_by(2).filter(|id| *id != 5)));
    assert_eq!((rig.letters(), rig.acknowledged()), (vec![(5, ErrorKind::Transform, 1)], all(30)));
}

#[test]
fn letter_behind_a_stateful_step_names_its_place() {
    let mut rig = Rig::new(8, |_| Reply::Confirm);
    rig.pipeline.inputs[0].steps = vec![step(merging(2))];
    rig.pipeline.steps = vec![step(merging(2)), step(Pure(|id| (id != 4).then_some(1)))];
    rig.run().unwrap();
    let letter = Envelope::parse(rig.dlq.stored.lock().unwrap()[0].payload()).unwrap();
    assert_eq!((letter.position.at, letter.place.step, letter.place.passed.len()), (4, Some(2), 2));
    assert_eq!((rig.sink.ids(), rig.acknowledged()), (vec![0], all(8)));
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn every_row_is_settled_once_through_any_chain_of_splits_and_merges(
        chains in prop::array::uniform3(prop::collection::vec(0..6usize, 0..3)),
        rows in 0..120u64,
    ) {
        let watched = merging(1);
        let build = |choice: &usize| match choice {
            0 => step(Pure(|id| Some(id as usize % 3))),
            1 => step(Pure(|id| (id % 7 != 0).then_some(1))),
            size => step(merging(*size)),
        };
        let [own, shared, branch] = chains.map(|chain| chain.iter().map(build).collect());
        let mut rig = Rig::new(rows, only(4, Reply::Fail(ErrorKind::Rejected)));
        (rig.pipeline.inputs[0].steps, rig.pipeline.steps) = (own, shared);
        let second = Scripted::new(|_| Reply::Confirm);
        rig.pipeline.outputs[0].steps = branch;
        let steps = vec![step(watched.clone())];
        rig.pipeline.outputs.push(Output { steps, ..Output::new("second", second.clone()) });
        rig.run().unwrap();
        prop_assert_eq!(rig.acknowledged(), all(rows));
        prop_assert!(rig.sink.ids().is_sorted() && second.ids().is_sorted());
        let tokens = watched.settled.lock().unwrap().iter().map(|token| *token as u64).collect();
        prop_assert_eq!(sorted(tokens), second.ids());
    }
}
