//! `--plugin` in both programs.

use std::path::PathBuf;

use clap::Args;
use revquic::ConfigBuilder;

use crate::failure::Failure;

#[derive(Args, Debug)]
#[command(next_help_heading = "Plugins")]
#[cfg_attr(not(feature = "plugins"), allow(dead_code))]
pub(crate) struct PluginArgs {
    /// Run this WebAssembly plugin on every connection; may be repeated
    #[arg(long, value_name = "FILE", value_parser = file)]
    plugin: Vec<PathBuf>,
    /// Grant the plugins these permissions too [default: all but files and keys]
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "plugin")]
    plugin_allow: Vec<String>,
    /// Withhold these: read, write, frames, data, timers, calls, print, files, keys
    #[arg(long, value_name = "LIST", value_delimiter = ',', requires = "plugin")]
    plugin_deny: Vec<String>,
    /// Let the plugins write files, in this folder alone
    #[arg(long, value_name = "DIR", requires = "plugin")]
    plugin_dir: Option<PathBuf>,
    /// Print the frames that the plugins can describe
    #[arg(long, requires = "plugin")]
    plugin_log_frames: bool,
}

fn file(path: &str) -> Result<PathBuf, &'static str> {
    match cfg!(feature = "plugins") {
        true => Ok(path.into()),
        false => Err("this program was built without `--features plugins`"),
    }
}

/// Compiled plugins, or none.
pub(crate) struct Loaded(#[cfg(feature = "plugins")] Option<revquic_plugins::Plugins>);

#[cfg(feature = "plugins")]
mod on {
    use revquic_plugins::{LoadError, Permission, Plugin, PluginBuilder, Plugins};

    use super::*;
    use crate::failure::{Exit, tell};

    fn permission(flag: &str, name: &str) -> Result<Permission, Failure> {
        (name.parse()).map_err(|error| Exit::Usage.because(format!("{flag} {name}: {error}")))
    }

    fn refusal(error: LoadError) -> Failure {
        let hint = match &error {
            LoadError::Denied { permission, .. } => match permission {
                Permission::Files => "; --plugin-dir grants it",
                _ => "; --plugin-deny withholds it",
            },
            _ => "",
        };
        Exit::Usage.because(format!("{error}{hint}"))
    }

    impl PluginArgs {
        fn builder(&self) -> Result<PluginBuilder, Failure> {
            let mut builder = Plugin::builder()
                .log_frames(self.plugin_log_frames)
                .on_print(|plugin, line| tell(format_args!("plugin {plugin}: {line}")));
            if let Some(folder) = &self.plugin_dir {
                builder = builder.folder(folder);
            }
            for name in &self.plugin_allow {
                let permission = permission("--plugin-allow", name)?;
                if permission == Permission::Files && self.plugin_dir.is_none() {
                    return Err(Exit::Usage.because("--plugin-allow files needs --plugin-dir"));
                }
                builder = builder.allow(permission);
            }
            for name in &self.plugin_deny {
                builder = builder.deny(permission("--plugin-deny", name)?);
            }
            Ok(builder)
        }

        pub(crate) fn load(&self) -> Result<Loaded, Failure> {
            if self.plugin.is_empty() {
                return Ok(Loaded(None));
            }
            let builder = self.builder()?;
            let each = self.plugin.iter().map(|path| builder.load_file(path));
            let plugins = each.collect::<Result<Vec<_>, _>>().and_then(Plugins::new);
            Ok(Loaded(Some(plugins.map_err(refusal)?)))
        }
    }

    impl Loaded {
        pub(crate) fn apply(&self, builder: ConfigBuilder) -> ConfigBuilder {
            match self.0.clone() {
                Some(plugins) => builder.extension(move |_| Some(plugins.extension())),
                None => builder,
            }
        }
    }
}

#[cfg(not(feature = "plugins"))]
impl PluginArgs {
    pub(crate) fn load(&self) -> Result<Loaded, Failure> {
        Ok(Loaded())
    }
}

#[cfg(not(feature = "plugins"))]
impl Loaded {
    pub(crate) fn apply(&self, builder: ConfigBuilder) -> ConfigBuilder {
        builder
    }
}
