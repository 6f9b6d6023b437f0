//! Built on Core QUIC's own SDK, to show that the host is compatible. It uses all its imports.
//!
//! The application gives it a number, which it sends after a delay. The peer's plugin adds up the
//! numbers, and writes them to a file.

use std::io::Write;
use std::sync::{Mutex, MutexGuard};

use pluginop_wasm::fd::FileDescriptor;
use pluginop_wasm::quic::*;
use pluginop_wasm::{Bytes, Duration, Error, PluginEnv, PluginVal, Result};

const NUMBER: u64 = 0x42;
const NUMBER_VARINT: [u8; 2] = [0x40, 0x42];

struct State {
    waiting: Vec<u64>,
    due: Vec<u64>,
    sum: u64,
    file: Option<FileDescriptor>,
}

fn state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(State {
        waiting: Vec::new(),
        due: Vec::new(),
        sum: 0,
        file: None,
    });
    STATE.lock().unwrap()
}

fn frame(tag: u64) -> PluginVal {
    let frame_type = NUMBER;
    Frame::Extension(ExtensionFrame { frame_type, tag }).into()
}

fn number(env: &PluginEnv) -> Result<u64> {
    match env.get_input(0)? {
        Frame::Extension(frame) => Ok(frame.tag),
        _ => Err(Error::BadType),
    }
}

macro_rules! export {
    ($(fn $name:ident($env:ident) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(env: &mut PluginEnv) -> i64 {
            fn routine($env: &mut PluginEnv) -> Result<()> $body
            routine(env).map_or(-1, |()| 0)
        }
    )*};
}

export! {
    fn init(env) {
        let (order, kind) = (FrameSendOrder::End, FrameSendKind::ManyPerPacket);
        env.register(Registration::Frame(FrameRegistration::new(NUMBER, order, kind, true, true)))?;
        env.register(Registration::TransportParameter(NUMBER))
    }

    fn write_transport_parameter_42(env) {
        let out: Bytes = env.get_input(0)?;
        env.put_bytes(out.tag, &NUMBER_VARINT)?;
        env.put_bytes(out.tag, b"\x02hi").map(drop)
    }

    fn decode_transport_parameter_42(env) {
        let value: Bytes = env.get_input(0)?;
        if env.get_bytes(value.tag, value.max_read_len)? == b"hi" {
            env.print("negotiated");
            env.enable();
        }
        Ok(())
    }

    // Takes numbers to send, and sends them with any others 30 ms after the last such call.
    fn plugin_control_a(env) {
        let inputs = env.get_inputs()?.into_iter();
        state().waiting.extend(inputs.filter_map(|value| u64::try_from(value).ok()));
        env.cancel_timer(7)?;
        env.set_timer(env.get_unix_instant()? + Duration::from_millis(30), 7, 1)
    }

    fn on_plugin_timeout_1(_env) {
        let waiting = std::mem::take(&mut state().waiting);
        state().due.extend(waiting);
        Ok(())
    }

    // Outputs the sum so far, and some fields.
    fn plugin_control_b(env) {
        let is_server: bool = env.get_connection(ConnectionField::IsServer)?;
        let rtt: Duration = env.get_recovery(RecoveryField::MinRtt);
        let window: usize = env.get_recovery(RecoveryField::CongestionWindow);
        env.save_outputs(&[state().sum.into(), is_server.into(), rtt.into(), window.into()])
    }

    // Takes a congestion window and a flow control limit.
    fn plugin_control_c(env) {
        env.set_recovery(RecoveryField::CongestionWindow, env.get_input::<usize>(0)?)?;
        env.set_connection(ConnectionField::MaxTxData, env.get_input::<u64>(1)?)
    }

    // Passes its other inputs to the control call that the first one names.
    fn plugin_control_d(env) {
        let inputs = env.get_inputs()?;
        let outputs = env.poctl(env.get_input(0)?, &inputs[1..])?;
        env.save_outputs(&outputs)
    }

    fn should_send_frame_42(env) {
        let is_short = matches!(env.get_input(0)?, PacketType::Short);
        env.save_output((is_short && !env.get_input::<bool>(2)? && !state().due.is_empty()).into())
    }

    fn prepare_frame_42(env) {
        env.save_output(frame(state().due[0]))
    }

    fn wire_len_42(env) {
        env.save_output(10_usize.into())
    }

    fn write_frame_42(env) {
        let out: Bytes = env.get_input(1)?;
        env.put_bytes(out.tag, &NUMBER_VARINT)?;
        env.put_bytes(out.tag, &number(env)?.to_be_bytes()).map(drop)
    }

    fn on_frame_reserved_42(_env) {
        state().due.remove(0);
        Ok(())
    }

    fn notify_frame_42(env) {
        if env.get_input(1)? {
            state().due.push(number(env)?);
        }
        Ok(())
    }

    fn parse_frame_42(env) {
        let body: Bytes = env.get_input(0)?;
        let word = env.get_bytes(body.tag, 8)?.try_into().map_err(|_| Error::BadBytes)?;
        env.save_output(frame(u64::from_be_bytes(word)))
    }

    fn process_frame_42(env) {
        let (number, mut state) = (number(env)?, state());
        let (header, path): (Header, RcvInfo) = (env.get_input(1)?, env.get_input(2)?);
        state.sum += number;
        if state.file.is_none() {
            state.file = FileDescriptor::create("/tmp/numbers.txt").ok();
        }
        let line = format!("{number} from {}, form {}\n", path.from, header.first >> 7);
        let file = state.file.as_mut().ok_or(Error::APICallError)?;
        file.write_all(line.as_bytes()).map_err(|_| Error::APICallError)
    }
}
