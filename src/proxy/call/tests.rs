use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Wake, Waker};

use super::*;
use crate::balance::Endpoint;
use crate::cluster::{Local, Merged, View};
use crate::config::Config;
use crate::id::Place;
use crate::proxy::{Plan, Resources, ShardContext};
use crate::runtime::Features;

#[test]
fn a_turn_that_comes_in_the_same_step_as_the_wait_is_heard() {
    let text = "listeners = [{ address = '127.0.0.1:0' }]
                routes = [{ cluster = 'app' }]
                clusters.app.backends = ['127.0.0.1:1']";
    let resources = Resources { shards: 1, descriptors: 1 << 16, memory_bytes: 1 << 34 };
    let plan = Plan::build(Config::from_toml(text).unwrap().into(), resources, None).unwrap();
    let ask = Ask::new(Some(plan.routes[0].id), u32::MAX);
    let views = views_up_to_a_limit(&plan, ask);

    let is_woken = runtime::run(Features::Best, async move {
        let context = ShardContext::new(PLACE, mpsc::sync_channel(0).0);
        let cluster = ShardCluster::new(&plan.clusters[0], context);
        // A queue forms under a limit that has lapsed by now. The next call finds that out as it
        // joins the queue, which gives everyone a turn.
        let earlier = now() - Duration::from_secs(2);
        cluster.decide(|local| {
            views.iter().for_each(|view| local.apply(view, earlier));
            let mut steps = (0..10_000).map(|_| {
                let mut call = local.begin(ask, earlier);
                local.next(&mut call, earlier, &mut rand::rng())
            });
            assert!(steps.any(|step| matches!(step, Step::Wait { .. })));
        });

        let address = ([127, 0, 0, 1], 1).into();
        let client = Addresses { source: address, destination: address };
        let timeouts = plan.routes[0].timeouts(0).unwrap();
        let mut call =
            Call::begin(&cluster, ask, address.ip(), Purpose::Request, timeouts, &client);
        let summary = &mut Summary::new(now(), address.ip(), Phase::Admission);
        let flag = Arc::new(Flag(AtomicBool::new(false)));
        let waker = Waker::from(Arc::clone(&flag));
        let next = call.poll_next(&mut Timer::new(), summary, &mut Context::from_waker(&waker));
        assert!(next.is_pending());
        flag.0.load(Ordering::Relaxed)
    });
    assert_eq!(is_woken, Some(true));
}

/// Plays a backend that serves a request each millisecond, with half of that load and then thrice.
fn views_up_to_a_limit(plan: &Plan, ask: Ask) -> Vec<View> {
    let (setup, rng) = (&plan.clusters[0].setup, &mut rand::rng());
    let mut local = Local::new(Arc::clone(setup), PLACE, Time::ZERO);
    let mut merged = Merged::new(Arc::clone(setup), 1, Time::ZERO);
    let backend = Endpoint::new(std::net::SocketAddr::from(([127, 0, 0, 1], 1)));
    merged.balance_mut().set_backends(vec![backend], Time::ZERO);
    let (mut views, mut backlog) = (Vec::new(), VecDeque::new());
    for millisecond in 0..10_000 {
        let now = Time::ZERO + Duration::from_millis(millisecond);
        if millisecond % 20 == 0 {
            local.report(now).iter().for_each(|report| merged.absorb(0, report, now));
            merged.tick(now, rng, &mut Vec::new());
            views.extend(merged.view(0).inspect(|view| local.apply(view, now)));
            if merged.status(now).limit.is_some() {
                return views;
            }
        }
        if let Some((mut call, mut attempt)) = backlog.pop_front() {
            local.settle(&mut call, &mut attempt, Outcome::status(200), false, now, rng);
            local.release(attempt, None, now);
            local.end(call, now);
        }
        for _ in 0..if millisecond < 3000 { millisecond % 2 } else { 3 } {
            let mut call = local.begin(ask, now);
            let Step::Send(attempt) = local.next(&mut call, now, rng) else { panic!("not sent") };
            backlog.push_back((call, attempt));
        }
    }
    panic!("no limit was set");
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

const PLACE: Place = Place { index: 0, shards: 1 };
