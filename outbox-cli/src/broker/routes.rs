//! `--route`: destinations by event type.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use outbox_core::Template;

use crate::settings::values;

#[derive(clap::Args, Clone)]
pub struct Routes {
    /// Where the events of one type go, in place of --destination; repeat it for more
    #[arg(long, env = "OUTBOX_ROUTE", value_name = "TYPE=TEMPLATE", value_parser = route)]
    route: Vec<(String, Template)>,
}

impl Routes {
    pub fn by_type(&self) -> Result<BTreeMap<String, Template>> {
        let mut routes = BTreeMap::new();
        for (event_type, template) in &self.route {
            let earlier = routes.insert(event_type.clone(), template.clone());
            if earlier.is_some_and(|earlier| earlier != *template) {
                bail!("{event_type:?} has two routes, but an event goes to one place; keep one");
            }
        }
        Ok(routes)
    }

    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        self.route.iter().map(|(_, template)| template)
    }
}

fn route(text: &str) -> Result<(String, Template)> {
    let Ok((event_type, template)) = values::pair(text) else {
        bail!("write it as TYPE=TEMPLATE, such as order.paid=payments");
    };
    Ok((values::event_type(&event_type)?, template.parse()?))
}
