//! Plugins in the simulator. `make plugins` builds the modules.

mod bdp;
mod compatibility;
mod hostile;
mod interface;
mod loading;
mod paper;
mod util;
