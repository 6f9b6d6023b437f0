//! Compiling a plugin, and refusing one that cannot work.

mod engine;
mod inspect;
pub(crate) mod routine;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fmt, fs};

use wasmtime::{InstancePre, Module, ModuleExport};

pub(crate) use engine::engine;
use routine::Export;

use crate::abi::{Folder, Services};
use crate::error::printable;
use crate::permission::Permissions;
use crate::run::Host;
use crate::{LoadError, Permission};

const MIB: usize = 1 << 20;
const MAX_MODULE_BYTES: usize = 4 * MIB;

type Printer = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// A compiled plugin with its permissions. Clones share the code.
#[derive(Clone)]
pub struct Plugin(pub(crate) Arc<Compiled>);

pub(crate) struct Compiled {
    pub(crate) name: String,
    pub(crate) options: PluginBuilder,
    pub(crate) code: InstancePre<Host>,
    pub(crate) memory: ModuleExport,
    pub(crate) exports: Vec<Export>,
    pub(crate) folder: Option<Arc<Folder>>,
    pub(crate) services: Services,
}

impl Plugin {
    /// Compiles a `.wasm` file, with the default permissions and limits.
    pub fn load_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::builder().load_file(path)
    }

    /// Starts from the default permissions and limits.
    pub fn builder() -> PluginBuilder {
        PluginBuilder {
            permissions: Permissions::DEFAULT,
            folder: None,
            file_quota: 64 * MIB as u64,
            max_memory: 4 * MIB,
            max_window: 8 * MIB as u64,
            max_instances: 8192,
            log_frames: false,
            printer: Arc::new(|plugin, line| log::info!("plugin {plugin}: {line}")),
        }
    }

    /// The name that messages use.
    pub fn name(&self) -> &str {
        &self.0.name
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Plugin").field(&self.0.name).finish()
    }
}

/// A plugin's permissions and limits.
#[derive(Clone)]
#[must_use]
pub struct PluginBuilder {
    pub(crate) permissions: Permissions,
    folder: Option<PathBuf>,
    file_quota: u64,
    pub(crate) max_memory: usize,
    pub(crate) max_window: u64,
    pub(crate) max_instances: usize,
    pub(crate) log_frames: bool,
    pub(crate) printer: Printer,
}

impl PluginBuilder {
    /// Grants a permission.
    pub fn allow(mut self, permission: Permission) -> Self {
        self.permissions = self.permissions.with(permission);
        self
    }

    /// Withholds a permission.
    pub fn deny(mut self, permission: Permission) -> Self {
        self.permissions = self.permissions.without(permission);
        self
    }

    /// Lets it create files, in this folder alone. The folder is made if it is missing.
    pub fn folder(mut self, path: impl Into<PathBuf>) -> Self {
        self.folder = Some(path.into());
        self.allow(Permission::Files)
    }

    /// The bytes that it may write, over all its connections. The default is 64 MiB.
    pub fn file_quota(mut self, bytes: u64) -> Self {
        self.file_quota = bytes;
        self
    }

    /// The memory of each instance. The default is 4 MiB.
    pub fn max_memory(mut self, bytes: usize) -> Self {
        self.max_memory = bytes;
        self
    }

    /// The most to which it can raise the congestion window. The default is 8 MiB.
    pub fn max_congestion_window(mut self, bytes: u64) -> Self {
        self.max_window = bytes;
        self
    }

    /// Refuses its new connections while the process has this many instances of any plugins. The
    /// default, 8,192, keeps well within Linux's usual limit on memory mappings.
    pub fn max_instances(mut self, count: usize) -> Self {
        self.max_instances = count;
        self
    }

    /// Whether its `log_frame` routines are called, and their text printed. By default not.
    pub fn log_frames(mut self, on: bool) -> Self {
        self.log_frames = on;
        self
    }

    /// Receives the plugin's name with each line that it prints, and with the reason when it fails or
    /// is refused something. Control characters are escaped. By default they go to [`log`].
    pub fn on_print(mut self, print: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.printer = Arc::new(print);
        self
    }

    /// Compiles a `.wasm` file. Its name, without the extension, becomes the plugin's.
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<Plugin, LoadError> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        fs::File::open(path)
            .and_then(|file| (file.take(MAX_MODULE_BYTES as u64 + 1)).read_to_end(&mut bytes))
            .map_err(|source| io_error(path, source))?;
        let name = path.file_stem().unwrap_or_default();
        self.load(&name.to_string_lossy(), &bytes)
    }

    /// Compiles a module of up to 4 MiB.
    pub fn load(&self, name: &str, wasm: &[u8]) -> Result<Plugin, LoadError> {
        let name = printable(name.as_bytes());
        let unusable = |reason: String| LoadError::Unusable {
            plugin: name.clone(),
            reason: printable(reason.as_bytes()),
        };
        if let Some(problem) = inspect::problem_with_file(wasm) {
            return Err(unusable(problem.into()));
        }
        if wasm.len() > MAX_MODULE_BYTES {
            return Err(unusable("is over 4 MiB; build it with --release".into()));
        }
        let linker = engine::linker().map_err(|error| unusable(format!("cannot run: {error}")))?;
        let module = Module::from_binary(linker.engine(), wasm)
            .map_err(|error| unusable(format!("is not a valid module: {error:#}")))?;
        let found = inspect::inspect(&module).map_err(unusable)?;
        let code = (linker.instantiate_pre(&module))
            .map_err(|error| unusable(format!("does not fit this host: {error:#}")))?;

        let mut options = self.clone();
        if options.folder.is_none() {
            options = options.deny(Permission::Files);
        }
        let is_denied = |(permission, _): &(Permission, _)| !options.permissions.has(*permission);
        if let Some((permission, item)) = found.needs.into_iter().find(is_denied) {
            return Err(LoadError::Denied {
                plugin: name,
                item,
                permission,
            });
        }
        let plugin = Plugin(Arc::new(Compiled {
            folder: options.open_folder()?,
            services: Services::new().ok_or_else(|| unusable("has no randomness".into()))?,
            name: name.clone(),
            options,
            code,
            memory: found.memory,
            exports: found.exports,
        }));
        crate::run::try_instance(&plugin)
            .map_err(|why| unusable(format!("cannot start: {why}")))?;
        Ok(plugin)
    }

    fn open_folder(&self) -> Result<Option<Arc<Folder>>, LoadError> {
        let granted = (self.folder.as_ref()).filter(|_| self.permissions.has(Permission::Files));
        let open = |path: &PathBuf| {
            Folder::open(path, self.file_quota).map_err(|source| io_error(path, source))
        };
        granted.map(open).transpose()
    }
}

impl fmt::Debug for PluginBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PluginBuilder").finish_non_exhaustive()
    }
}

fn io_error(path: &Path, source: std::io::Error) -> LoadError {
    LoadError::Io {
        path: path.into(),
        source,
    }
}
