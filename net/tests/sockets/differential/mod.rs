//! Each scenario is written once and compiled twice: against std's sockets and against withy's. What
//! it notes on std's must be what it notes on withy's, in tasks and on plain threads.

mod on_std;
pub mod on_withy;

use std::fmt::Debug;
use std::io;

use withy_harness::{everywhere, seeds, within_limit};

/// The results of a scenario's calls, with the line of each. Of an error, only its kind counts.
#[derive(Default)]
pub struct Notes(Vec<String>);

impl Notes {
    #[track_caller]
    fn result<T: Debug>(&mut self, result: io::Result<T>) {
        self.value(result.map_err(|error| error.kind()));
    }

    #[track_caller]
    fn value(&mut self, value: impl Debug) {
        self.0.push(format!("{}: {value:?}", std::panic::Location::caller()));
    }
}

fn compare(
    on_std: impl FnOnce(&mut Notes) -> io::Result<()> + Send + 'static,
    on_withy: impl Fn(&mut Notes) -> io::Result<()> + Send + Sync + 'static,
) {
    let expected = within_limit(|| notes_of(on_std));
    assert!(!expected.is_empty());
    everywhere(move || {
        let actual = notes_of(&on_withy);
        for (step, (withy, std)) in actual.iter().zip(&expected).enumerate() {
            assert_eq!(
                withy,
                std,
                "withy (left) and std (right) part after {:#?}",
                &actual[..step]
            );
        }
        assert_eq!(actual.len(), expected.len());
    });
}

fn notes_of(scenario: impl FnOnce(&mut Notes) -> io::Result<()>) -> Vec<String> {
    let mut notes = Notes::default();
    scenario(&mut notes).unwrap_or_else(|error| panic!("{error}, after {:#?}", notes.0));
    notes.0
}

/// Runs a statement, unless it is about a type that std lacks on this system.
macro_rules! where_it_exists {
    (TcpStream, $statement:expr) => {
        $statement
    };
    (UdpSocket, $statement:expr) => {
        $statement
    };
    ($unix:ident, $statement:expr) => {
        #[cfg(unix)]
        $statement;
    };
}

/// A test for each scenario. One that is generic runs for each of the types in brackets.
macro_rules! same_as_std {
    ($($(#[$attribute:meta])* $module:ident::$name:ident $([$($type:ident),*])?;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            same_as_std!(@compare $module $name $($($type)*)?);
        }
    )*};
    (@compare $module:ident $name:ident) => {
        compare(on_std::scenarios::$module::$name, on_withy::scenarios::$module::$name)
    };
    (@compare $module:ident $name:ident $($type:ident)+) => {$(
        where_it_exists!($type, compare(
            on_std::scenarios::$module::$name::<on_std::$type>,
            on_withy::scenarios::$module::$name::<on_withy::$type>,
        ));
    )+};
}

same_as_std! {
    any::reads_time_out [TcpStream, UnixStream, UdpSocket, UnixDatagram];
    any::clones_share_timeouts_and_the_flag [TcpStream, UnixStream, UdpSocket, UnixDatagram];
    #[cfg(unix)] // Windows does not tell the mode.
    any::settings_go_with_the_descriptor [TcpStream, UnixStream, UdpSocket, UnixDatagram];
    any::empty_buffers_are_passed_on [TcpStream, UnixStream, UdpSocket, UnixDatagram];
    #[cfg(unix)] // On Windows a file does not convert to a socket.
    any::what_is_no_socket_fails_when_used [TcpStream, UnixStream, UdpSocket, UnixDatagram];
    any::datagrams_are_truncated_and_never_merged [UdpSocket, UnixDatagram];
    streams::a_half_closed_stream_carries_the_other_way [TcpStream, UnixStream];
    #[cfg(unix)] // On Windows it does not, in std either.
    streams::shutdown_wakes_a_reader [TcpStream, UnixStream];
    streams::a_write_sends_everything [TcpStream, UnixStream];
    streams::a_vectored_write_sends_everything [TcpStream, UnixStream];
    #[cfg(unix)] // On Windows std neither skips empty buffers nor limits their number.
    streams::vectored_calls_take_any_number_of_buffers [TcpStream, UnixStream];
    #[cfg(unix)] // On Windows std gives the error, and loses the count.
    streams::a_write_that_times_out_returns_what_it_sent [TcpStream, UnixStream];
    streams::a_peer_that_leaves_bytes_unread_resets [TcpStream, UnixStream];
    #[cfg(unix)] // On Windows std gives the error, and loses the count.
    internet::a_reset_in_mid_write_is_left_for_the_next_call;
    internet::tcp_works_over_both_ip_versions;
    internet::a_closed_port_refuses_and_the_next_address_is_tried;
    internet::connecting_to_a_full_backlog_times_out;
    internet::bad_addresses_are_refused;
    internet::every_kind_of_address_resolves;
    internet::tcp_options_are_kept;
    #[cfg(unix)] // On Windows std's `accept` has no timeout.
    internet::a_connection_inherits_its_listeners_timeout_but_not_its_flag;
    internet::urgent_data_is_left_out_of_the_stream;
    internet::udp_works_over_both_ip_versions;
    internet::udp_options_and_groups_are_kept;
    #[cfg(unix)]
    local::unix_streams_connect_by_path_and_by_abstract_name;
    #[cfg(unix)]
    local::unix_datagrams_name_their_sender;
    #[cfg(unix)]
    local::bad_unix_addresses_are_refused;
    #[cfg(unix)]
    local::a_datagram_waits_for_room_in_the_receiver;
    #[cfg(unix)]
    local::shutdown_ends_a_datagram_sockets_waits;
    #[cfg(unix)]
    local::shutdown_ends_a_unix_listeners_wait;
}

macro_rules! random_calls_match_std {
    ($($(#[$attribute:meta])* $name:ident: $type:ident;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            for seed in seeds(12) {
                compare(
                    move |notes| on_std::scenarios::random::calls::<on_std::$type>(notes, seed),
                    move |notes| on_withy::scenarios::random::calls::<on_withy::$type>(notes, seed),
                );
            }
        }
    )*};
}

random_calls_match_std! {
    random_calls_on_tcp_streams_match_std: TcpStream;
    #[cfg(unix)]
    random_calls_on_unix_streams_match_std: UnixStream;
    random_calls_on_udp_sockets_match_std: UdpSocket;
    #[cfg(unix)]
    random_calls_on_unix_datagram_sockets_match_std: UnixDatagram;
}
