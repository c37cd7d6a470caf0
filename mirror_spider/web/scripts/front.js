// The front page.

import { ownAddress } from "./address.js";
import { showAges } from "./ages.js";

showAges();
setInterval(showAges, 30000);
document.getElementById("address")?.replaceChildren(ownAddress());
