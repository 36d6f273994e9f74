terraform {
  required_providers {
    azurerm = {
      source = "registry.terraform.io/hashicorp/azurerm"
    }
  }
}

# Nothing here names the proxy: the environment that `armcache connect terraform` printed does.
provider "azurerm" {
  features {}
  resource_provider_registrations = "none"
}

variable "owner" {
  type = string
}

resource "azurerm_resource_group" "test" {
  name     = "tofu"
  location = "eastus"
}

resource "azurerm_network_security_group" "firewall" {
  name                = "firewall"
  location            = azurerm_resource_group.test.location
  resource_group_name = azurerm_resource_group.test.name
  tags                = { owner = var.owner }
}
