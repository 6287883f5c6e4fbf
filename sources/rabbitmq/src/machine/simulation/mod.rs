//! The machine against a simulated broker, through faults alone and together.

mod broker;
mod world;

use std::collections::HashSet;
use std::time::Duration;

use broker::{Broker, Stored, Version};
use faucet_common_amqp::QueueType;
use proptest::prelude::*;
use world::{STEP, Sink, World};

use super::{Settings, Sizing, Thresholds};

const VERSIONS: [Version; 2] = [Version::V4_2, Version::V4_3];
const HALF_AN_HOUR: u64 = 1_800_000;
const STUCK: Sink = Sink::Rate(0);
const FAST: Sink = Sink::Rate(50_000);

fn settings() -> Settings {
    Settings {
        sizing: Sizing { first: 8, least: 1, largest: 8000, memory: 32 << 20, is_fixed: false },
        thresholds: Thresholds::new(None),
        probe_interval: Duration::from_millis(50),
        is_static: false,
        is_peeking: false,
        is_auto_delete: false,
    }
}

fn started(broker: Broker, settings: Settings, sink: Sink) -> World {
    let mut world = World::new(broker, settings, sink);
    world.start();
    world
}

#[track_caller]
fn run_until(world: &mut World, what: &str, holds: impl Fn(&World) -> bool) {
    let deadline = world.now + 600_000;
    while !holds(world) {
        assert!(world.now < deadline, "waited in vain until {what}");
        world.step();
    }
}

/// Mends everything, and runs until the broker has nothing left. Gives the first arrivals.
#[track_caller]
fn finish(world: &mut World) -> Vec<u32> {
    (world.sink, world.has_alarm, world.may_park, world.broker.has_leader) =
        (FAST, false, true, true);
    let deadline = world.now + 60_000;
    loop {
        if !world.is_running() {
            world.start();
        }
        world.run_for(100);
        if world.broker.safe().chain(world.broker.on_last_delivery()).next().is_none() {
            world.run_for(6000);
            if world.broker.safe().next().is_none() {
                break;
            }
        }
        assert!(world.now < deadline, "the queues were never emptied");
    }
    let mut seen = HashSet::new();
    world.delivered.iter().copied().filter(|number| seen.insert(*number)).collect()
}

fn all(messages: u32) -> Vec<u32> {
    (0..messages).collect()
}

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    FailingRun,
    Cut,
    Sink(Sink),
    Alarm(bool),
    Rights(bool),
    Leader(bool),
}

fn fault() -> impl Strategy<Value = Fault> {
    prop_oneof![
        3 => Just(Fault::Kill),
        3 => Just(Fault::FailingRun),
        3 => Just(Fault::Cut),
        3 => Just(Fault::Sink(STUCK)),
        1 => (1..2000u64).prop_map(|rate| Fault::Sink(Sink::Rate(rate))),
        1 => (10..3000u64).prop_map(|time| Fault::Sink(Sink::Latency(time))),
        1 => any::<bool>().prop_map(Fault::Alarm),
        1 => any::<bool>().prop_map(Fault::Rights),
        1 => prop::bool::weighted(0.7).prop_map(Fault::Leader),
    ]
}

/// No client can save a message that is struck in the instant of its last delivery, so a kill or a
/// cut waits that out. With nowhere to write the instant has no end, and the kill is left out.
fn strike(world: &mut World, fault: Fault, messages: u32, calm_since: u64) {
    match fault {
        Fault::Kill if world.has_alarm || !world.may_park || !world.broker.has_leader => {}
        Fault::Kill => {
            // A parking queue that failed before is tried again within five seconds.
            let deadline = (world.now + 100).max(calm_since + 5200);
            while world.is_exposed(messages) {
                assert!(
                    world.now < deadline,
                    "a message on its last delivery was not parked at once"
                );
                world.step();
            }
            world.kill();
        }
        Fault::Cut => {
            run_until(world, "a last delivery has arrived", |world| {
                !world.is_last_delivery_on_its_way()
            });
            world.cut();
        }
        Fault::FailingRun => world.fail(),
        Fault::Sink(sink) => world.sink = sink,
        Fault::Alarm(raised) => world.has_alarm = raised,
        Fault::Rights(granted) => world.may_park = granted,
        Fault::Leader(elected) => world.broker.has_leader = elected,
    }
}

proptest! {
    #![proptest_config(faucet_testkit::seeded(300))]

    #[test]
    fn no_faults_together_lose_a_message_or_keep_it_from_arriving(
        version in prop::sample::select(&VERSIONS[..]),
        (limit, is_stated) in (prop::sample::select(&[2, 5, 20][..]), prop::bool::weighted(0.3)),
        consumer_timeout in prop::sample::select(&[1000, HALF_AN_HOUR][..]),
        (messages, prefetch) in (1..600u32, prop::option::weighted(0.2, 1..300usize)),
        (may_ask_depth, is_kind_known) in (prop::bool::weighted(0.8), prop::bool::weighted(0.8)),
        faults in prop::collection::vec((fault(), prop_oneof![0..60u64, 0..1500u64]), 0..60),
    ) {
        let mut settings = settings();
        settings.thresholds = Thresholds::new(is_stated.then_some(limit as i64));
        if let Some(first) = prefetch {
            settings.sizing = Sizing { first, is_fixed: true, ..settings.sizing };
        }
        let mut world = started(Broker::new(version, limit, consumer_timeout, messages), settings, Sink::Rate(200));
        (world.may_ask_depth, world.kind) = (may_ask_depth, world.kind.filter(|_| is_kind_known));
        let mut calm_since = 0;
        for (fault, pause) in faults {
            for _ in 0..pause / STEP {
                if !world.is_running() {
                    world.start();
                }
                world.step();
            }
            if !matches!(fault, Fault::Kill | Fault::FailingRun | Fault::Sink(_)) {
                calm_since = world.now;
            }
            strike(&mut world, fault, messages, calm_since);
        }
        let mut arrived = finish(&mut world);
        arrived.sort_unstable();
        prop_assert_eq!(arrived, all(messages));
    }

    #[test]
    fn restarts_over_a_stuck_sink_keep_the_order(
        version in prop::sample::select(&VERSIONS[..]),
        limit in prop::sample::select(&[2, 5, 20][..]),
        healthy_time in 0..80u64,
        restarts in prop::collection::vec((any::<bool>(), 800..1500u64), 1..25),
    ) {
        let mut world = started(Broker::new(version, limit, HALF_AN_HOUR, 3000), settings(), FAST);
        world.run_for(healthy_time);
        world.sink = STUCK;
        for (is_killed, time) in restarts {
            world.run_for(time);
            // What a failing run puts back on 4.3 spends nothing and is not parked. Its order is the broker's.
            if is_killed || version == Version::V4_3 { world.kill() } else { world.fail() }
            run_until(&mut world, "it has exited", |world| !world.is_running());
            world.start();
        }
        prop_assert_eq!(finish(&mut world), all(3000));
    }

    #[test]
    fn a_run_without_faults_takes_its_count_once_in_order_and_marks_no_other(
        version in prop::sample::select(&VERSIONS[..]),
        (messages, count, is_static) in (0..3000u32, prop::option::of(1..3000u64), any::<bool>()),
        may_ask_depth in prop::bool::weighted(0.8),
        sink in prop_oneof![(500..50_000u64).prop_map(Sink::Rate), (2..400u64).prop_map(Sink::Latency)],
    ) {
        let mut settings = Settings { is_static: is_static || count.is_none(), ..settings() };
        settings.sizing.first = 8.min(count.unwrap_or(8) as usize);
        let mut world = World::new(Broker::new(version, 20, HALF_AN_HOUR, messages), settings, sink);
        (world.count, world.may_ask_depth) = (count, may_ask_depth);
        world.start();
        run_until(&mut world, "it ends", |world| !world.is_running());
        prop_assert_eq!(&world.delivered, &all(messages.min(count.unwrap_or(3000) as u32)));
        prop_assert!(world.broker.main.messages().all(|message| !message.redelivered));
        prop_assert_eq!(world.broker.main.ready() + world.delivered.len(), messages as usize);
    }

    #[test]
    fn a_static_run_waits_for_a_queue_with_no_leader(
        (lost_at, lost_for) in (0..300u64, 0..3000u64),
        may_ask_depth in any::<bool>(),
    ) {
        let settings = Settings { is_static: true, ..settings() };
        let mut world = started(Broker::new(Version::V4_2, 20, HALF_AN_HOUR, 1000), settings, Sink::Rate(5000));
        world.may_ask_depth = may_ask_depth;
        world.run_for(lost_at);
        world.broker.has_leader = false;
        world.run_for(lost_for);
        world.broker.has_leader = true;
        run_until(&mut world, "it ends", |world| !world.is_running());
        prop_assert_eq!(world.delivered, all(1000));
    }
}

#[test]
fn a_sink_that_slows_down_meets_no_consumer_timeout() {
    for version in VERSIONS {
        for (buffer, rate) in
            [(0, 1), (0, 300), (100, 300), (1000, 300), (2500, 300), (20_000, 1000)]
        {
            let messages = buffer + 60 * rate;
            let mut world =
                started(Broker::new(version, 20, 10_000, messages), settings(), Sink::Rate(20_000));
            run_until(&mut world, "the buffer is full", |world| {
                world.delivered.len() >= buffer as usize
            });
            world.sink = Sink::Rate(rate.into());
            run_until(&mut world, "all arrive", |world| world.delivered.len() >= messages as usize);
            assert_eq!(
                (world.broker.timeouts, world.delivered),
                (0, all(messages)),
                "{buffer}, {rate}"
            );
        }
    }
}

#[test]
fn a_collapse_of_the_sink_costs_one_timeout_and_does_not_repeat() {
    for version in VERSIONS {
        let mut world = started(Broker::new(version, 2, 10_000, 40_000), settings(), FAST);
        run_until(&mut world, "the window is large", |world| world.largest_window == 8000);
        world.sink = Sink::Rate(300);
        run_until(&mut world, "the queue is empty", |world| world.broker.safe().next().is_none());
        assert_eq!((world.broker.timeouts, finish(&mut world)), (1, all(40_000)));
    }
}

#[test]
fn a_sink_whose_every_write_is_slow_earns_a_large_window() {
    for write_time in [10, 1000, 5000] {
        let broker = Broker::new(Version::V4_2, 20, 60_000, 60_000);
        let mut world = started(broker, settings(), Sink::Latency(write_time));
        run_until(&mut world, "the window is large", |world| world.largest_window > 4000);
        assert!(world.now < 30 * write_time, "{write_time}: {}", world.now);
    }
}

#[test]
fn a_quick_start_does_not_pin_the_window_of_a_sink_whose_writes_turn_slow() {
    let mut world = started(Broker::new(Version::V4_2, 20, HALF_AN_HOUR, 1), settings(), FAST);
    world.run_for(1000);
    world
        .broker
        .main
        .fresh
        .extend((1..60_000).map(|number| Stored { number, ..Stored::default() }));
    world.sink = Sink::Latency(3000);
    run_until(&mut world, "the window is large", |world| world.largest_window > 4000);
}

#[test]
fn a_count_that_the_queue_cannot_fill_is_acknowledged_before_the_consumer_timeout() {
    for kind in [QueueType::Classic, QueueType::Quorum] {
        let mut world = World::new(Broker::new(Version::V4_2, 20, 60_000, 3), settings(), FAST);
        (world.count, world.kind, world.idle_timeout) = (Some(5), Some(kind), 200_000);
        world.start();
        run_until(&mut world, "it ends", |world| !world.is_running());
        assert_eq!((world.broker.timeouts, world.delivered), (0, all(3)));
    }
}

#[test]
fn parked_messages_come_first_behind_a_slow_sink_also_where_depths_are_hidden() {
    let mut broker = Broker::new(Version::V4_2, 20, HALF_AN_HOUR, 100);
    broker.parking.get_or_insert_default().fresh = broker.main.fresh.drain(..50).collect();
    let mut world = started(broker, Settings { is_static: true, ..settings() }, Sink::Latency(700));
    world.may_ask_depth = false;
    run_until(&mut world, "it ends", |world| !world.is_running());
    assert_eq!(world.delivered, all(100));
}

#[test]
fn a_stuck_sink_is_offered_nothing_more_however_often_the_link_is_cut() {
    let mut world = started(Broker::new(Version::V4_2, 2, HALF_AN_HOUR, 20), settings(), STUCK);
    for _ in 0..30 {
        world.run_for(200);
        world.cut();
    }
    let spent: Vec<u64> = world.broker.main.messages().map(|message| message.spent).collect();
    assert_eq!(spent, [[1; 8].as_slice(), &[0; 12]].concat());
    assert_eq!(finish(&mut world), all(20));
}

#[test]
fn a_failed_run_stays_up_until_it_can_park() {
    let mut world = started(Broker::new(Version::V4_2, 2, 5000, 20), settings(), STUCK);
    world.has_alarm = true;
    for _ in 0..30 {
        world.run_for(1000);
        world.fail();
        world.run_for(100);
        if !world.is_running() {
            world.start();
        }
    }
    assert_eq!(world.runs, 2);
    world.has_alarm = false;
    run_until(&mut world, "it exits", |world| !world.is_running());
    assert_eq!(finish(&mut world), all(20));
}

#[test]
fn messages_parked_during_a_stall_are_not_delivered_twice() {
    let mut world = started(Broker::new(Version::V4_2, 20, HALF_AN_HOUR, 100), settings(), STUCK);
    world.run_for(100);
    world.kill();
    world.start();
    run_until(&mut world, "some are parked", |world| {
        world.broker.parking.iter().any(|parked| parked.ready() > 0)
    });
    finish(&mut world);
    assert_eq!(world.delivered, all(100));
}

#[test]
fn a_sink_that_gathers_many_rows_has_them_parked_a_delivery_early() {
    let mut settings = settings();
    settings.sizing = Sizing { first: 300, least: 300, ..settings.sizing };
    let mut world = started(Broker::new(Version::V4_2, 2, HALF_AN_HOUR, 300), settings, STUCK);
    world.run_for(250);
    world.kill();
    world.start();
    world.run_for(250);
    assert_eq!(world.broker.main.messages().count(), 0);
    assert_eq!(finish(&mut world), all(300));
}

#[test]
fn a_healthy_sink_takes_redelivered_messages_without_parking() {
    let mut world = started(Broker::new(Version::V4_2, 20, HALF_AN_HOUR, 30_000), settings(), FAST);
    run_until(&mut world, "the window is large", |world| world.largest_window == 8000);
    world.run_for(10);
    world.kill();
    assert_eq!(finish(&mut world), all(30_000));
    assert!(world.broker.parking.is_none());
}

#[test]
fn looking_again_and_again_shows_the_same_messages_and_destroys_none() {
    for version in VERSIONS {
        let mut settings = Settings { is_peeking: true, ..settings() };
        settings.sizing = Sizing { first: 10, is_fixed: true, ..settings.sizing };
        let mut world = World::new(Broker::new(version, 2, HALF_AN_HOUR, 25), settings, STUCK);
        world.count = Some(10);
        for _ in 0..30 {
            world.start();
            run_until(&mut world, "it ends", |world| !world.is_running());
            assert_eq!(std::mem::take(&mut world.delivered), all(10));
        }
        let mut kept: Vec<u32> = world.broker.safe().collect();
        kept.sort_unstable();
        assert_eq!(kept, all(25));
    }
}
