//! Chains whose result depends on what they are checked for.

use pki::{Expected, Usages};

use crate::Outcome;
use crate::company::{Company, Folder, now, validate};

#[test]
fn a_bundle_with_only_an_intermediate_is_reported_and_holds_back_no_renewal() -> Outcome {
    let (chain, trust) = Folder::new()?.make(&Company {
        trusted: vec!["policy"],
        ..Company::default()
    })?;
    pki::check_leaf(
        &chain,
        &Expected {
            trust: Some(&trust),
            ..Expected::default()
        },
        now(),
    )?;
    assert!(
        pki::check_root(&chain, &trust, now())
            .is_err_and(|error| error.message.contains("CN=root"))
    );
    Ok(())
}

#[test]
fn a_self_signed_certificate_is_valid_as_its_own_ca() -> Outcome {
    let folder = Folder::new()?;
    let make =
        "req -x509 -key ec1 -subj /CN=api -days 9 -addext subjectAltName=DNS:api.corp.example";
    let (first, second) = (folder.openssl(make)?, folder.openssl(make)?);
    let chain = pki::Chain::from_pem(&first)?;
    assert!(chain.leaf().is_ca());
    validate(&chain, &pki::Bundle::from_pem(&first)?, Usages::BOTH)?;
    let other = validate(&chain, &pki::Bundle::from_pem(second)?, Usages::BOTH);
    assert!(other.is_err_and(|error| error.message.contains("self-signed")));
    Ok(())
}

#[test]
fn a_v1_leaf_is_valid_where_no_name_is_asked_for() -> Outcome {
    let mut company = Company::default();
    company.leaf.extensions.clear();
    let (chain, trust) = Folder::new()?.make(&company)?;
    let expected = Expected {
        trust: Some(&trust),
        usages: Usages::CLIENT,
        ..Expected::default()
    };
    Ok(pki::check_leaf(&chain, &expected, now())?)
}

#[test]
fn a_peer_must_come_from_the_grids_own_intermediate() -> Outcome {
    let mut company = Company::default();
    company.leaf.subject = "/O=east";
    company
        .leaf
        .set("subjectAltName=DNS:east.grid.internal,URI:spiffe://grid.internal/site/east");
    let folder = Folder::new()?;
    let east = pki::Site::new("east", "grid.internal");
    let (chain, root) = folder.make(&company)?;
    pki::check_identity(&chain, &root, &east, now())?;
    pki::check_peer(&chain, &root, &east, now())?;
    pki::check_peer(
        &chain,
        &root.union(&chain.intermediates().iter().cloned().collect()),
        &east,
        now(),
    )?;

    company.issuing.subject = "/O=Acme/CN=grid";
    company.issuing.key = "ec5";
    company.trusted = vec!["issuing", "policy", "root"];
    let (_, of_a_sibling) = folder.make(&company)?;
    assert_eq!(
        pki::check_peer(&chain, &of_a_sibling, &east, now()),
        Err(pki::PeerError::Untrusted)
    );
    Ok(())
}
