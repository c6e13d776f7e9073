//! The server and its views, over a manager that needs no cluster.

use std::{net::SocketAddr, time::Duration};

use kubeloop_controller::{Action, Controller, Error};
use kubeloop_manager::{Builder, Manager};
use kubeloop_store::Store;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    DebugPage,
    flow::{Edge, Flow, HEIGHT, Node, Sort},
    html::words::{Tone, number},
    view::{View, controller_link, key_link},
};

const MARKUP: &str = "<i x='&\"></script></svg>#?";

fn builder(name: &str) -> Builder {
    // Nothing here sends a request.
    let config = kube::Config::new("http://127.0.0.1:1".parse().unwrap());
    Manager::builder(name, config.try_into().unwrap()).history_bytes(1 << 20)
}

fn manager(name: &str) -> Manager {
    builder(name).build().unwrap()
}

fn serve(manager: &Manager) -> SocketAddr {
    let page = DebugPage::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let addr = page.addr();
    manager.add(page.task(manager)).unwrap();
    addr
}

/// The whole response.
async fn ask(addr: SocketAddr, request_line: &str, headers: &str) -> String {
    let (mut stream, mut response) = (TcpStream::connect(addr).await.unwrap(), String::new());
    stream.write_all(format!("{request_line} HTTP/1.1\r\n{headers}\r\n").as_bytes()).await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    response
}

async fn get(addr: SocketAddr, target: &str) -> String {
    ask(addr, &format!("GET /{target}"), "Host: localhost\r\n").await
}

fn status(response: &str) -> &str {
    &response[9..12]
}

async fn until_failing(manager: &Manager, keys: usize) {
    while manager.inspect().controllers[0].failing < keys {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn only_reads_with_a_loopback_host_and_a_sound_query_are_answered() {
    let manager = manager("test");
    let addr = serve(&manager);
    let check = async {
        for target in ["GET /", "GET /state.json"] {
            for host in ["localhost", "LOCALHOST:9000", "127.0.0.1:1", "[::1]:80"] {
                assert_eq!(
                    status(&ask(addr, target, &format!("Host: {host}\r\n")).await),
                    "200",
                    "{host}"
                );
            }
            for host in [
                "example.com",
                "localhost.example.com",
                "127.0.0.1.example.com",
                "localhost@example.com",
                "192.0.2.1",
                "",
            ] {
                assert_eq!(
                    status(&ask(addr, target, &format!("Host: {host}\r\n")).await),
                    "403",
                    "{host}"
                );
            }
            assert_eq!(status(&ask(addr, target, "").await), "403");
        }
        assert_eq!(status(&ask(addr, "POST /", "Host: localhost\r\n").await), "405");
        for (query, expected, text) in [
            ("?page=0", "400", "`page` must"),
            ("?state=sad", "400", "`state` must"),
            ("?key=a", "400", "needs `controller`"),
            ("?controller=none", "404", "No such controller"),
            ("?controller=none&key=a", "404", "No such controller"),
            ("?q=%ff&page=18446744073709551615", "200", "No such key"),
            ("state.json?controller=none", "404", "no such controller"),
            ("?other=1", "200", "Nothing is failing"),
        ] {
            let response = get(addr, query).await;
            assert!(status(&response) == expected && response.contains(text), "{query}");
        }
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test]
async fn names_and_errors_stay_text_in_every_view_and_links_lead_back_to_them() {
    let manager = manager(MARKUP);
    let (writer, store) = Store::<String, u8>::new(MARKUP);
    writer.insert(MARKUP.into(), 0);
    writer.mark_synced();
    let registered = kubeloop_collections::collection(MARKUP).registry(&manager.collections());
    let derived = registered.map(&store, |_, key, value| Some((key.clone(), *value)));
    let fail = async |_, _, _| Err::<Action, _>(Error::terminal(MARKUP));
    manager.add(Controller::for_store(MARKUP, derived, fail)).unwrap();
    let addr = serve(&manager);
    let check = async {
        until_failing(&manager, 1).await;
        let key = key_link(MARKUP, &format!("{MARKUP:?}"));
        let search = controller_link(MARKUP).replace("controller", "q");
        for view in ["?", &controller_link(MARKUP), &key, "?q=svg", &search] {
            let response = get(addr, view).await;
            assert_eq!(status(&response), "200");
            assert!(
                !response.contains("<i x") && response.matches("</script>").count() == 1,
                "{view}"
            );
            assert_eq!(
                response.contains("&lt;/svg&gt;#?</p>"),
                view != search,
                "{view} lacks the error"
            );
        }
        let overview = get(addr, "").await;
        assert!(overview.contains(&key.replace('&', "&amp;")));
        assert_eq!(overview.matches("<g class=\"node").count(), 3);
        assert!(get(addr, &format!("state.json{key}")).await.contains("\"outcome\":\"terminal\""));
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test]
async fn no_view_grows_with_the_keys() {
    let manager = manager("test");
    let controller = Controller::from_fn("many", async |_: u32, _| Err(Error::terminal("no")));
    (0..10_050).for_each(|key| controller.handle().enqueue(key));
    manager.add(controller).unwrap();
    let addr = serve(&manager);
    let check = async {
        until_failing(&manager, 10_050).await;
        for (view, text) in [
            ("", "10,050 things need attention"),
            // Most of the errors have left the history.
            ("", "terminal error: no"),
            ("?controller=many&page=100", "error not kept"),
            ("state.json", "\"failing\":10050"),
            ("?controller=many&page=2", "101 to 200 of 10,050"),
            ("?controller=many&page=101", "10,001 to 10,050 of 10,050"),
            ("?controller=many&page=102", "Go to the last page"),
            ("state.json?q=999", "\"total\":19"),
        ] {
            let response = get(addr, view).await;
            assert!(response.contains(text) && response.len() < 64 << 10, "{view}");
        }
    };
    manager.run_until(check).await.unwrap();
}

#[tokio::test]
async fn a_manager_that_never_runs_frees_the_port() {
    let addr = serve(&manager("test"));
    assert_eq!(DebugPage::bind(addr).unwrap().addr(), addr);
}

#[test]
fn nodes_never_overlap_and_no_lane_crosses_one_even_with_a_cycle() {
    let node = |sort| Node { sort, name: String::new(), remark: String::new(), tone: Tone::Good };
    let sorts = [Sort::Watch, Sort::Watch, Sort::Collection, Sort::Collection, Sort::Controller];
    let straight = [(0, 2), (1, 3), (2, 3), (3, 4), (0, 4)];
    for extra in [None, Some((3, 2)), Some((2, 2))] {
        let edges =
            straight.into_iter().chain(extra).map(|(from, to)| Edge { from, to, is_fetch: false });
        let layout = Flow { nodes: sorts.map(node).into(), edges: edges.collect() }.layout();
        let covering = |(x, y): (usize, usize), reach| {
            layout.nodes.iter().filter(|it| it.0 == x && it.1.abs_diff(y) <= reach).count()
        };
        assert!(layout.nodes.iter().all(|&it| covering(it, HEIGHT) == 1));
        let lanes =
            Vec::from_iter(layout.edges.iter().flat_map(|(_, path)| &path[1..path.len() - 1]));
        assert!(!lanes.is_empty() && lanes.iter().all(|&&it| covering(it, HEIGHT / 2) == 0));
    }
}

#[test]
fn digits_are_grouped_in_threes() {
    assert_eq!(
        [0, 999, 1000, 100_000, 1_234_567].map(number),
        ["0", "999", "1,000", "100,000", "1,234,567"]
    );
}

#[tokio::test]
async fn a_replica_that_does_not_lead_is_a_standby_unless_it_is_sharded() {
    for is_sharded in [false, true] {
        let elected = builder("test").leader_election("test").elector(|it| it.namespace("shop"));
        let manager = elected.sharding(is_sharded).build().unwrap();
        let view = View::Key { controller: "a".into(), key: "b".into() };
        let page = crate::html::document(&manager, &view, "").1.into_string();
        assert_eq!(page.contains("does not lead"), !is_sharded);
        assert_eq!(page.contains("holds 0 of 256 slots"), is_sharded);
    }
}
