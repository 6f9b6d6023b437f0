//! The imported functions, with slices in place of pointers.
#![allow(unsafe_code)]

/// Each entry is a safe function, then the import with the values of its arguments.
macro_rules! imports {
    ($(fn $name:ident($($param:ident: $type:ty),*) $(-> $output:ty)?
        = $import:ident($($value:expr => $raw:ty),*);)*) => {$(
        #[cfg(target_family = "wasm")]
        #[inline]
        pub(crate) fn $name($($param: $type),*) $(-> $output)? {
            #[link(wasm_import_module = "env")]
            unsafe extern "C" {
                fn $import($(_: $raw),*) $(-> $output)?;
            }
            // SAFETY: each pointer comes with the length of its slice, and the host writes only
            // through those of mutable slices.
            unsafe { $import($($value),*) }
        }

        /// So that a plugin can be checked and documented on any target.
        #[cfg(not(target_family = "wasm"))]
        pub(crate) fn $name($(_: $type),*) $(-> $output)? {
            panic!("a plugin runs only as WebAssembly")
        }
    )*};
}

#[cfg(target_family = "wasm")]
type In = *const u8;
#[cfg(target_family = "wasm")]
type Out = *mut u8;

imports! {
    fn get_input(index: u32, out: &mut [u8]) -> i64
        = get_input_from_plugin(index => u32, out.as_mut_ptr() => Out, out.len() => usize);
    fn save_output(value: &[u8]) -> i64
        = save_output_from_plugin(value.as_ptr() => In, value.len() => usize);
    fn get_bytes(tag: u64, out: &mut [u8]) -> i64
        = get_bytes_from_plugin(tag => u64, out.len() as u64 => u64, out.as_mut_ptr() => Out, out.len() => usize);
    fn put_bytes(tag: u64, data: &[u8]) -> i64
        = put_bytes_from_plugin(tag => u64, data.as_ptr() => In, data.len() => usize);
    fn enable() = enable_from_plugin();
    fn register(value: &[u8]) -> i64
        = register_from_plugin(value.as_ptr() => In, value.len() => usize);
    fn get_connection(field: &[u8], out: &mut [u8]) -> i64
        = get_connection_from_plugin(field.as_ptr() => In, field.len() => usize, out.as_mut_ptr() => Out, out.len() => usize);
    fn get_recovery(field: &[u8], out: &mut [u8]) -> i64
        = get_recovery_from_plugin(field.as_ptr() => In, field.len() => usize, out.as_mut_ptr() => Out, out.len() => usize);
    fn set_connection(field: &[u8], value: &[u8]) -> i64
        = set_connection_from_plugin(field.as_ptr() => In, field.len() => usize, value.as_ptr() => In, value.len() => usize);
    fn set_recovery(field: &[u8], value: &[u8]) -> i64
        = set_recovery_from_plugin(field.as_ptr() => In, field.len() => usize, value.as_ptr() => In, value.len() => usize);
    fn get_unix_instant(out: &mut [u8]) -> i64
        = get_unix_instant_from_plugin(out.as_mut_ptr() => Out, out.len() => usize);
    fn set_timer(at: &[u8], id: u64, routine: u64) -> i64
        = set_timer_from_plugin(at.as_ptr() => In, at.len() => usize, id => u64, routine => u64);
    fn cancel_timer(id: u64) -> i64 = cancel_timer_from_plugin(id => u64);
    fn poctl(id: u64, inputs: &[u8], out: &mut [u8]) -> i64
        = poctl_from_plugin(id => u64, inputs.as_ptr() => In, inputs.len() => usize, out.as_mut_ptr() => Out, out.len() => usize);
    fn print(text: &str) = print_from_plugin(text.as_ptr() => In, text.len() => usize);
    fn create_file(name: &str) -> i64
        = create_file_from_plugin(name.as_ptr() => In, name.len() => usize);
    fn write_file(file: i64, data: &[u8]) -> i64
        = write_file_from_plugin(file => i64, data.as_ptr() => In, data.len() => usize);
}
