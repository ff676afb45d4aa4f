//! Why a claim has no volume.

use keelson_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use keelson_api::storage::v1::StorageClass;
use keelson_api::volumes::{LOCAL_DRIVER, NO_PROVISIONER, SELECTED_NODE};

use crate::explanation::some_of;
use crate::view::Lookup;
use crate::{Explanation, State, View};

const MOST_VOLUMES: usize = 3;

pub(super) fn waits_for_a_pod(view: &View<'_>, claim: &PersistentVolumeClaim) -> bool {
    let waits = match view.get::<StorageClass>("", claim.class()) {
        Lookup::Hidden => {
            view.events(&claim.metadata).first().is_some_and(|event| event.reason == "WaitForFirstConsumer")
        }
        class => class.found().is_some_and(|class| class.waits_for_a_pod() && class.provisioner != NO_PROVISIONER),
    };
    waits && claim.spec.volume_name.is_empty() && !claim.metadata.annotations.contains_key(SELECTED_NODE)
}

pub(super) fn explain(view: &View<'_>, claim: &PersistentVolumeClaim, why: &mut Explanation) {
    let (class, volume) = (claim.class(), &claim.spec.volume_name);
    let warning = view.warnings(&claim.metadata).next().map(|event| event.message.clone());
    if why.state == State::Healthy {
        return;
    } else if waits_for_a_pod(view, claim) {
        why.detail(format_args!(
            "Its StorageClass {class} makes a volume only once a pod that uses the claim has a node."
        ));
        return why.remedy("use it in a pod");
    } else if !volume.is_empty() {
        return match view.get::<PersistentVolume>("", volume) {
            Lookup::Missing => why.because(Explanation::missing(
                "PersistentVolume",
                "",
                volume,
                "create it, or make the claim anew without volumeName",
            )),
            _ => why.fail(
                warning.unwrap_or_else(|| format!("It waits for the volume {volume}.").into()),
                format_args!(
                    "make the volume {volume} fit the claim, and clear its spec.claimRef if an earlier claim had it"
                ),
            ),
        };
    }
    match view.get::<StorageClass>("", class) {
        Lookup::Missing if !class.is_empty() => {
            let others = Vec::from_iter(
                view.list::<StorageClass>("").unwrap_or_default().iter().map(|own| own.metadata.name.clone()),
            );
            let choice = if others.is_empty() {
                String::new()
            } else {
                format!(", or make the claim anew with one that exists: {}", some_of(&others))
            };
            why.because(Explanation::missing("StorageClass", "", class, format_args!("create it{choice}")));
        }
        Lookup::Found(own) if own.provisioner != NO_PROVISIONER => match warning {
            Some(message) => why.fail(message, "make the claim anew as the message says, or mend its provisioner"),
            None if own.provisioner == LOCAL_DRIVER => why.detail("Its node is making the volume."),
            None => {
                why.detail(format_args!("It waits for the provisioner {} to make its volume.", own.provisioner));
                why.remedy("if this lasts, see that this provisioner is installed and running");
            }
        },
        _ if warning.is_some() && !class.is_empty() => {
            why.fail(warning.unwrap_or_default(), "make the claim anew with a storageClassName that works")
        }
        _ => explain_misfits(view, claim, why),
    }
}

fn explain_misfits(view: &View<'_>, claim: &PersistentVolumeClaim, why: &mut Explanation) {
    let (size, modes) = (claim.size(), claim.spec.access_modes.join(", "));
    why.fail(
        "No PersistentVolume has been found for it, and it has no StorageClass that is known to make one.",
        format_args!("create a volume of {size} or more with {modes}, or make the claim anew with a storageClassName"),
    );
    let volumes = view.list::<PersistentVolume>("").unwrap_or_default();
    let free = volumes.iter().filter(|volume| volume.spec.claim_ref.is_none());
    for (volume, fault) in free.filter_map(|volume| Some((volume, volume.can_serve(claim).err()?))).take(MOST_VOLUMES) {
        why.detail(format_args!("The volume {} is free, but {fault}.", volume.metadata.name));
    }
}
